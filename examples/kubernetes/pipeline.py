"""The training container of job.yaml as a step of a Kubeflow pipeline, on that file's volume.

pip install kfp kfp-kubernetes
python examples/kubernetes/pipeline.py pipeline.yaml
"""

import sys

from kfp import compiler, dsl, kubernetes


@dsl.container_component
def train(dataset: str, checkpoint: str) -> dsl.ContainerSpec:
    return dsl.ContainerSpec(
        image="registry.example.com/trainer",
        command=["torchrun", "--standalone", "--nproc-per-node=2", "/examples/train_classifier.py"],
        args=[dataset, checkpoint],
    )


@dsl.pipeline(name="train-shapes")
def train_shapes(
    claim: str = "shapes",
    dataset: str = "/data/shapes/.snapshots/v1",
    checkpoint: str = "/data/shapes.pt",
) -> None:
    step = train(dataset=dataset, checkpoint=checkpoint)
    step.set_env_variable("MILLRACE_JOB", "train-shapes")
    step.set_retry(3)  # It resumes from the checkpoint.
    step.set_caching_options(False)  # Its result is on the volume, where Kubeflow does not look.
    kubernetes.mount_pvc(step, pvc_name=claim, mount_path="/data")
    kubernetes.empty_dir_mount(step, volume_name="memory", mount_path="/dev/shm", medium="Memory")


if __name__ == "__main__":
    compiler.Compiler().compile(train_shapes, sys.argv[1])
