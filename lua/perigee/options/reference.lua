-- The files that are made from the option table: the flags page and the class perigee.Settings.
local availability = require("perigee.options.availability")
local backends = require("perigee.options.backends")
local definitions = require("perigee.options.definitions")
local help = require("perigee.options.help")
local values = require("perigee.options.values")

local M = {}

-- A longer one would not fit a line.
local MAX_UNION_LENGTH = 70

local NOTICE = "Made by lua/perigee/options/generate.lua. Do not edit."

local INTRODUCTION = [[
# Flags and configuration

```sh
perigee --static-backends http://gpu1:8000,http://gpu2:8000 --routing-logic least_loaded
```

Perigee takes the flags of the vLLM production-stack router ([differences](migrating.md)), and adds
its own. Each option can be given in three ways. A flag wins over a variable, and a variable over
the file. A [dynamic file](migrating.md#the-dynamic-file) wins over all three.

| Source | Example |
|---|---|
| flag | `--log-level debug` or `--log-level=debug` |
| variable | `PERIGEE_LOG_LEVEL=debug` |
| key in the `--config` file | `log_level: debug` or `log-level: debug` |

- The last repeat of a flag wins, unless the flag is repeatable. `--model-policy`, `--set` and
  `--feature-gates` are merged name by name across the three sources.
- A unique prefix of a flag is enough. A prefix that is unique among production-stack's flags of
  February 2025, such as `--engine`, keeps that meaning.
- An empty text or list, as in `--session-key ""`, stands for the default.
- An empty variable counts as unset.
- The variables that Kubernetes sets for a Service, such as `PERIGEE_PORT=tcp://10.0.0.1:80`, are
  ignored. Any other unknown `PERIGEE_*` variable is logged.
- A misspelt flag or a flag's value of the wrong type exits with status 2, any other mistake with 1.

| Value | Spelling |
|---|---|
| `TIME` | seconds (`1.5`), or with `ms`, `s`, `m` or `h` |
| `SIZE` | bytes, or with `k`, `M`, `G`, `KiB`, `MiB`, `GiB` (1024s) or `kB`, `MB`, `GB` (1000s) |
| switch | as a flag, no value; otherwise `true`, `yes`, `on`, `1` or `false`, `no`, `off`, `0` |
| list | separated by commas; in the file, also a list |
| pairs | one to a flag; in a variable, separated by commas; in the file, also a mapping or a list |
]]

local FILE = [[
## The configuration file

The file is YAML or JSON, in UTF-8 or in UTF-16 with a byte order mark. It is read once, at start.

```yaml
port: 8000
routing_logic: least_loaded
max_body_size: 16MiB
model_policy:
  llama-3.1-8b: roundrobin
set:
  warm_first: { reuse: 5 }

x-large: &large
  weight: 2
  labels: { gpu: h100 }

backends:
  - http://gpu1:8000
  - url: http://gpu2:8000
    models: [llama-3.1-8b, sql-lora]
    <<: *large
  - url: https://api.example.com/openai
    model: llama-3.1-8b
    upstream_model: meta-llama/Llama-3.1-8B-Instruct
    key_file: provider.key
    fallback_only: true
```

- Relative paths start at the file's folder.
- Names stay as they are written: a model `1.10` or a label `007` needs no quotes.
- An unknown or repeated key is an error, with its line. A key without a value is as if absent.
- Top-level keys that begin with `x-` are skipped, so they can hold anchors.

### Backends

An entry of `backends` is a URL, or a mapping with these keys. `--static-backends` replaces the
whole list. A URL may be repeated to add models; its other keys must then agree. Routes are appended
to the URL whole, so it should not end in `/v1`.
]]

-- All that there is to say about an option but its default, in Markdown.
---@param option perigee.RouterOption
---@return string
function M.explain(option)
  local range = values.describe_range(option)
  local sentences = { help.describe(option) }
  sentences[#sentences + 1] = range and range:gsub("^%l", string.upper) .. "."
  if option.also_variable then
    sentences[#sentences + 1] = ("`%s` is read too, as a weaker variable."):format(
      option.also_variable
    )
  end
  local remark = availability.remark(option)
  sentences[#sentences + 1] = remark and "**" .. remark .. "**"
  return table.concat(sentences, " ")
end

---@param lines string[]
---@param name string
---@param option perigee.RouterOption
local function add_row(lines, name, option)
  local default = help.describe_default(option)
  default = default and (option.default_help or ("`%s`"):format(default))
  lines[#lines + 1] = ("| `%s` | %s | %s |"):format(name, default or "", M.explain(option))
end

---@return string
local function flags_page()
  local lines = { "<!-- " .. NOTICE .. " -->", (INTRODUCTION:gsub("\n$", "")) }
  for _, option in ipairs(definitions) do
    if option.section then
      lines[#lines + 1] = ("\n## %s\n\n| Flag | Default | Meaning |\n|---|---|---|"):format(
        option.section
      )
    end
    add_row(lines, help.synopsis(option), option)
  end
  lines[#lines + 1] = "\n" .. FILE .. "\n| Key | Default | Meaning |\n|---|---|---|"
  for _, field in ipairs(backends.FIELDS) do
    add_row(lines, field.name, field --[[@as perigee.RouterOption]])
  end
  return table.concat(lines, "\n") .. "\n"
end

---@return string
local function settings_class()
  local lines = {
    "---@meta perigee.options.settings",
    "-- " .. NOTICE,
    "",
    "-- Sizes are in bytes and times in seconds, unless the name has a unit.",
    "---@class perigee.Settings",
    "---@field backends perigee.BackendEntry[]",
    "---@field protocol_key? string for backends with no key of their own",
    "---@field warnings string[] to be logged at start",
    "---@field file_storage? perigee.StorageHandle once it is open",
    "---@field origins table<string, string> of the settings that are not left to their defaults",
    "---@field needs_key? boolean the public port asks for an API key",
    "---@field store_dir? string of the scripts' stores, unless they are in memory",
    "---@field recorder? perigee.Recorder once the file of --record-trace is open",
  }
  for _, option in ipairs(definitions) do
    local annotation = values.type_of(option).annotation
    local choices = option.type == "choice" and '"' .. table.concat(option.choices, '"|"') .. '"'
    if choices then
      annotation = #choices <= MAX_UNION_LENGTH and choices or "string"
    end
    local optional = values.default_of(option) == nil and "?" or ""
    lines[#lines + 1] = ("---@field %s%s %s"):format(values.key_of(option), optional, annotation)
  end
  return table.concat(lines, "\n") .. "\n"
end

---@return table<string, string> contents by path from the root of the source tree
function M.files()
  return {
    ["docs/flags.md"] = flags_page(),
    ["lua/perigee/options/settings.lua"] = settings_class(),
  }
end

return M
