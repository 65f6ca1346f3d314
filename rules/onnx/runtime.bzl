"""Runs a tool that loads ONNX Runtime. Add HOST_ATTRS to the rule that does so."""

load("//rules/kernel:op.bzl", "NUMPY_ENV")

HOST_ATTRS = {"_host": attr.label(default = "//rules/onnx:host", allow_single_file = True)}

def run_in_runtime(ctx, runtime, job, inputs, env = {}, execution_requirements = {}, **action):
    """`ctx.actions.run` for a tool that takes the JSON `job`, to which this adds the runtime.

    `runtime` is the File of a repository that holds libonnxruntime.so.
    """

    # NumPy loads a C++ library first, and the system's may be too old for a locked runtime.
    folders = [runtime.path + "/lib", env.get("LD_LIBRARY_PATH", "")]
    ctx.actions.run(
        arguments = [json.encode(job | {"host": ctx.file._host.path, "runtime": runtime.path})],
        inputs = inputs + [ctx.file._host, runtime],
        env = NUMPY_ENV | env | {"LD_LIBRARY_PATH": ":".join([folder for folder in folders if folder])},
        execution_requirements = {"no-remote-exec": ""} | execution_requirements,
        memory = 400,
        **action
    )
