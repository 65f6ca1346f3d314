"""The smallest layer over a model: a program that calls its entry points."""

load("@kforge//rules/cc:cc.bzl", "cc")
load("@kforge//rules/model:link.bzl", "MODEL_ATTRS", "link_model")

def _caller_impl(ctx):
    model = link_model(ctx, ctx.attr.entry_points)
    return [DefaultInfo(executable = cc.link(ctx, ctx.label.name, model.objects[model.flavour], model.info))]

caller = rule(_caller_impl, attrs = MODEL_ATTRS | {"entry_points": attr.string_list()}, executable = True)
