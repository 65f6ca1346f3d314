# Formats every BUILD and .bzl file: `./kforgew run //:format`. With `-- --mode=check`, it lists them.
sh_binary(
    name = "format",
    srcs = [".ci/format.sh"],
    args = ["$(location @buildifier)"],
    data = ["@buildifier"],
    tags = ["manual"],
)
