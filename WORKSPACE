workspace(name = "kforge")

conda_toolchain(
    name = "buildifier",
    lock = "//toolchains/locks:buildifier.lock",
)
