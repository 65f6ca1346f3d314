load("//rules/cc:prebuilt.bzl", "prebuilt_library")

package(default_visibility = ["//visibility:public"])

config_setting(name = "x86_64", values = {"cpu": "x86_64"})

# The lock has x86-64 builds only. Other machines use their own libraries.
[
    alias(
        name = name,
        actual = select({":x86_64": ":locked_" + name, "//conditions:default": ":system_" + name}),
    )
    for name in ["pcre2", "rapidjson", "utf8proc"]
]

prebuilt_library(
    name = "locked_pcre2",
    archives = ["lib/libpcre2-8.a"],
    defines = ["PCRE2_CODE_UNIT_WIDTH=8"],
    includes = ["include"],
    repository = "@text",
)

prebuilt_library(
    name = "locked_utf8proc",
    embed = "lib/libutf8proc.so",
    includes = ["include"],
    prefixes = ["utf8proc_"],
    repository = "@text",
    sonames = ["libutf8proc.so.3"],
)

prebuilt_library(name = "locked_rapidjson", includes = ["include"], repository = "@text")

cc_library(name = "system_pcre2", defines = ["PCRE2_CODE_UNIT_WIDTH=8"], linkopts = ["-lpcre2-8"])

cc_library(name = "system_rapidjson")

cc_library(name = "system_utf8proc", linkopts = ["-lutf8proc"])
