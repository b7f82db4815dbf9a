"""Shows a test the commands that build some targets, and the files that they really open."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

_CommandsInfo = provider("The actions that run a program, dependencies first.", fields = ["commands"])

def _commands_aspect_impl(target, ctx):
    deps = []
    for name in dir(ctx.rule.attr):
        value = getattr(ctx.rule.attr, name)
        deps += [dep for dep in (value if type(value) == "list" else [value]) if type(dep) == "Target"]

    # Bazel adds the headers to a C++ action's inputs only when it runs.
    headers = depset(transitive = [t[CcInfo].compilation_context.headers for t in [target] + deps if CcInfo in t])
    sources = depset(getattr(ctx.rule.files, "srcs", []))
    own = [
        struct(action = action, inputs = depset(transitive = [action.inputs, headers, sources]))
        for action in target.actions
        if action.argv and action.mnemonic not in ("CcStrip", "FileWrite")
    ]
    below = [dep[_CommandsInfo].commands for dep in deps if _CommandsInfo in dep]
    return [_CommandsInfo(commands = depset(own, transitive = below, order = "postorder"))]

_commands_aspect = aspect(_commands_aspect_impl, attr_aspects = ["*"])

def _trace(ctx, command, name):
    """Runs `command` again under strace, with its outputs in a scratch folder."""
    log = ctx.actions.declare_file("%s/%s.log" % (ctx.label.name, name))
    scratch = ctx.actions.declare_directory("%s/%s" % (ctx.label.name, name))
    argv = command.action.argv
    for output in command.action.outputs.to_list():
        argv = [word.replace(output.path, scratch.path + "/" + output.basename) for word in argv]
    options = ["--follow-forks", "--seccomp-bpf", "--successful-only", "--decode-fds=path", "--trace=execve,open,openat"]
    ctx.actions.run(
        executable = ctx.file._strace,
        arguments = options + ["--output=" + log.path] + argv,
        inputs = command.inputs,
        outputs = [log, scratch],
        env = command.action.env,
        mnemonic = "Trace",
    )
    return log

def _traced_commands_impl(ctx):
    logs = {}
    report = []
    for command in depset(transitive = [t[_CommandsInfo].commands for t in ctx.attr.targets]).to_list():
        action = command.action
        entry = {"argv": action.argv, "env": action.env, "mnemonic": action.mnemonic}
        if action.mnemonic in ("CudaCompile", "HipCompile"):
            entry["own_inputs"] = [f.path for f in action.inputs.to_list() if not f.owner.repo_name]
        kind = "%s-%s" % (action.mnemonic, action.argv[0].rpartition("/")[2])
        if kind not in logs:
            logs[kind] = _trace(ctx, command, kind)
            entry |= {"inputs": [f.path for f in command.inputs.to_list()], "log": logs[kind].short_path}
        report.append(entry)
    file = ctx.actions.declare_file(ctx.label.name + ".json")
    ctx.actions.write(file, json.encode(report))
    return [DefaultInfo(files = depset([file]), runfiles = ctx.runfiles(logs.values()))]

traced_commands = rule(
    _traced_commands_impl,
    doc = "A JSON list of commands. The first of each kind also has its inputs and strace's log.",
    attrs = {
        "targets": attr.label_list(aspects = [_commands_aspect]),
        "_strace": attr.label(default = "//third_party/strace", allow_single_file = True),
    },
)
