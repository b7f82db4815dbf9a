"""Command-line flags. bazel_skylib has the same, but would need a module registry."""

FlagInfo = provider("The value of a flag.", fields = ["value"])

def _flag_impl(ctx):
    return [FlagInfo(value = ctx.build_setting_value)]

bool_flag = rule(_flag_impl, build_setting = config.bool(flag = True))
string_flag = rule(_flag_impl, build_setting = config.string(flag = True))
string_list_flag = rule(_flag_impl, build_setting = config.string_list(flag = True))
repeatable_flag = rule(_flag_impl, build_setting = config.string_list(flag = True, repeatable = True))
