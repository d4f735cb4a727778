"""promtool tries each alert rule on series that must set it off, and on some that must not."""

import machine
import yaml
from scraping import DEPLOY, program

HERE = 'job="millrace", instance="a:1"'
TARGET = {"target": "3", "host": "store1"}
INSTANCE = {"instance": "a:1"}
OF_TARGET = 'target="3", host="store1"'


def steady(value):
    return f"{value}x3000"


# For each alert: its labels, the series under which it fires, and changes that each keep it quiet.
# A sample is a minute, and the rules are asked after two days.
CASES = {
    "Unavailable": (
        {},
        {'cluster_health{health="unavailable"}': steady(1)},
        [{'cluster_health{health="unavailable"}': steady(0)}],
    ),
    "NoLeader": (
        {},
        {"metad_group_size": "1x2870 stale", "metad_leader": "1x2870 stale"},  # The only one died.
        [{"metad_leader": steady(1)}, {"metad_leader": "1x2879 0"}],
    ),
    "NeedsAttention": (
        {},
        {"cluster_problems": steady(2)},
        [{"cluster_problems": steady(0)}, {"cluster_problems": "0x2877 1x9"}],
    ),
    "ProcessDown": (INSTANCE, {"up": steady(0)}, [{"up": steady(1)}]),
    "NotReady": (
        INSTANCE | {"role": "metad"},
        {'ready{role="metad"}': steady(0)},
        [{'ready{role="metad"}': steady(1)}],
    ),
    "TargetDown": (
        TARGET,
        {f"target_up{{{OF_TARGET}}}": steady(0), f"target_paused{{{OF_TARGET}}}": steady(0)},
        [{f"target_up{{{OF_TARGET}}}": steady(1)}, {f"target_paused{{{OF_TARGET}}}": steady(1)}],
    ),
    "TargetFailing": (
        TARGET,
        {f"target_failing{{{OF_TARGET}}}": steady(1)},
        [{f"target_failing{{{OF_TARGET}}}": steady(0)}],
    ),
    "TargetSlow": (
        TARGET,
        {f"target_slow{{{OF_TARGET}}}": "0x2850 " + "1 1 1 0 " * 10},
        [{f"target_slow{{{OF_TARGET}}}": "0x2850 " + "1 0 0 0 " * 10}],
    ),
    "NearlyFull": (
        {},
        {"target_used_bytes": steady(90), "target_capacity_bytes": steady(100)},
        [{"target_used_bytes": steady(80)}],
    ),
    "MetadDriveNearlyFull": (
        INSTANCE,
        {"metad_drive_free_bytes": steady(5), "metad_drive_capacity_bytes": steady(100)},
        [{"metad_drive_free_bytes": steady(20)}],
    ),
    "RepairStalled": (
        {},
        {"cluster_degraded_blobs": steady(7)},
        [{"cluster_degraded_blobs": "9000-1x3000"}, {"cluster_degraded_blobs": steady(0)}],
    ),
    "StandbyBehind": (
        INSTANCE,
        {"metad_journal_lag_batches": steady(500_000)},
        [{"metad_journal_lag_batches": steady(3000)}],
    ),
    "BackupOld": (
        {},
        {"cluster_last_backup_timestamp_seconds": steady(0), "metad_group_size": steady(1)},
        [
            {"cluster_last_backup_timestamp_seconds": steady(100_000)},
            {"metad_group_size": steady(3)},
        ],
    ),
    "MountErrors": (
        INSTANCE,
        {"mount_request_errors_total": "0x2875 1x9"},
        [{"mount_request_errors_total": "0x2000 1x1000"}],
    ),
    "LoaderStarved": (
        {"job_name": "resnet"},
        {
            'job_loader_wait_seconds_total{job_name="resnet"}': "0+30x3000",
            'job_loader_seconds_total{job_name="resnet"}': "0+60x3000",
        },
        [{'job_loader_wait_seconds_total{job_name="resnet"}': "0+3x3000"}],
    ),
}


def in_full(series):
    name, _, labels = series.removesuffix("}").partition("{")
    return f"{'' if name == 'up' else 'millrace_'}{name}{{{HERE}, {labels}}}"


def trial(rule, series, alerts):
    return {
        "name": f"{rule['alert']} with {series}",
        "interval": "1m",
        "input_series": [{"series": in_full(s), "values": v.strip()} for s, v in series.items()],
        "alert_rule_test": [{"eval_time": "2d", "alertname": rule["alert"], "exp_alerts": alerts}],
    }


def test_each_alert_fires_when_it_should_and_only_then(scratch):
    (group,) = yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"]
    assert [rule["alert"] for rule in group["rules"]] == [f"Millrace{name}" for name in CASES]
    for rule, (labels, firing, calmings) in zip(group["rules"], CASES.values(), strict=True):
        summary = rule["annotations"]["summary"]
        for key, value in labels.items():
            summary = summary.replace(f"{{{{ $labels.{key} }}}}", value)
        alert = {
            "exp_labels": {"job": "millrace"} | labels | rule["labels"],
            "exp_annotations": {"summary": summary},
        }
        trials = [trial(rule, firing, [alert]), *(trial(rule, firing | c, []) for c in calmings)]
        # Alone, since promtool works out every rule for every minute.
        (scratch / "rule.yml").write_text(yaml.dump({"groups": [group | {"rules": [rule]}]}))
        (scratch / "test.yml").write_text(yaml.dump({"rule_files": ["rule.yml"], "tests": trials}))
        machine.run(program("promtool"), "test", "rules", scratch / "test.yml")


def test_promtool_accepts_the_configuration_and_its_rules():
    result = machine.run(program("promtool"), "check", "config", DEPLOY / "prometheus.yml")
    assert f"SUCCESS: {len(CASES)} rules found" in result.stdout
