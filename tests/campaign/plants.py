"""Faults to plant on purpose. Each is a file, a piece of it, what takes that piece's place, and a
pattern for the finding that must follow."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

PLANTS = {
    # Other clients keep what they have cached.
    "skipped recall": (
        "metad/clients/lease_table.cc",
        "if (lease.holders.size() == lease.holders.count(spared)) return;",
        "if (!lease.holders.empty()) return;",
        "no order of the calls",
    ),
    # A leader answers without asking whether etcd has the change, or whether it still leads.
    "skipped fence": (
        "metad/store/syncer.cc",
        "if (!journal_.is_shared()) return done(absl::OkStatus());",
        "if (done) return done(absl::OkStatus());",
        "no order of the calls|append is lost|other bytes|under a lock",
    ),
    # A file that has lost its name is freed while it is open.
    "early release": (
        "metad/clients/open_files.cc",
        "if (list) SetList(state, *std::move(list));",
        "if (list) SetList(state, {});",
        "'call': 'outlive'",
    ),
}
