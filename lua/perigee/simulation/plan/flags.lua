-- The flags of `perigee simulate`. Those of an engine and of the router are their own.
local cpus = require("perigee.options.cpus")
local engine_options = require("perigee.engine.flags").OPTIONS
local mooncake = require("perigee.simulation.traces.mooncake")
local process = require("perigee.core.process")
local router_options = require("perigee.options.definitions")
local run = require("perigee.simulation.run")
local tables = require("perigee.util.tables")
local workloads = require("perigee.simulation.workloads")

local M = {}

-- What a group of --engines may have a value of its own for.
M.PER_ENGINE = {
  "prefill-rate",
  "decode-time",
  "decode-time-per-request",
  "max-num-seqs",
  "max-num-batched-tokens",
  "num-gpu-blocks",
}

M.ROUTER = {
  "engine-stats-interval",
  "request-stats-window",
  "backend-capacity",
  "max-queue",
  "queue-timeout",
  "max-attempts",
  "eject-after",
  "slow-start",
  "no-recompute",
  "prefix-index-size",
  "script-timeout-ms",
  "script-wait-timeout",
  "script-memory-mb",
  "script-trusted",
}

---@param options perigee.Option[]
---@param name string
---@param changes? table
---@return perigee.Option
local function borrow(options, name, changes)
  for _, option in ipairs(options) do
    if option.name == name then
      local copy = tables.copy(option)
      copy.section, copy.baseline = nil, nil
      for key, value in pairs(changes or {}) do
        copy[key] = value
      end
      return copy
    end
  end
  error("there is no option " .. name)
end

---@param name string
---@return perigee.Option
function M.of_engine(name)
  return borrow(engine_options, name)
end

-- stylua: ignore
---@type perigee.Option[]
local OPTIONS = {
  { section = "Requests",
    name = "trace", type = "path", placeholder = "FILE",
    help = "a Mooncake trace or a recording from --record-trace; - for standard input" },
  { name = "trace-block-size", type = "integer", default = mooncake.BLOCK_TOKENS, min = 1,
    max = 65536, help = "tokens for each of a Mooncake trace's hash_ids" },
  { name = "workload", type = "choice", choices = workloads.NAMES,
    default_help = workloads.NAMES[1], help = "built-in requests, in place of a trace" },
  { name = "duration", type = "time", above = 0, max = "6h",
    default_help = ("all of a trace, or %d s of a workload"):format(workloads.SECONDS),
    help = "how much of it to replay" },
  { name = "speed", type = "list", placeholder = "X,X", repeatable = true,
    default_help = "four, from a light load to nearly all that the fleet can do",
    help = "how many times faster the requests come; each is a run for each policy" },
  { name = "non-streamed", type = "number", placeholder = "SHARE", min = 0, max = 1,
    default_help = "as recorded, or else 0", help = "the share of requests without a stream" },
  { name = "seed", type = "integer", default = 1, min = 0,
    help = "for a workload, and for scripts' math.random" },

  borrow(router_options, "script-dir",
    { section = "Policies", help = "your policies and plugins" }),
  { name = "policy", type = "list", placeholder = "NAME[:OPTION=VALUE,...],...", repeatable = true,
    default_help = "yours, or the one that perigee.yaml selects, beside the bundled ones",
    help = "what to compare; a name may come again with other options" },
  borrow(router_options, "set", { help = "an option of a script, in every run" }),
  borrow(router_options, "session-key",
    { default = run.SESSION_HEADER, help = "the header that holds a request's session" }),

  { section = "Fleet",
    name = "engines", type = "list", placeholder = "N[:KEY=VALUE,...],...", repeatable = true,
    default = { "8" },
    help = "how many engines; a group may have its own value for any flag from --prefill-rate to "
      .. "--num-gpu-blocks, a weight, a capacity and label.NAME" },
}
for _, name in ipairs(M.PER_ENGINE) do
  table.insert(OPTIONS, M.of_engine(name))
end
table.insert(OPTIONS, borrow(engine_options, "block-size", { default = 512 }))
table.insert(OPTIONS, {
  name = "fail",
  type = "list",
  placeholder = "N:at=TIME[,for=TIME]",
  repeatable = true,
  help = "engine N dies at that time of the trace, for that long or for good",
})
for i, name in ipairs(M.ROUTER) do
  table.insert(OPTIONS, borrow(router_options, name, { section = i == 1 and "Router" or nil }))
end
-- stylua: ignore
for _, option in ipairs({
  { section = "Output",
    name = "json", type = "switch", help = "print JSON in place of the table" },
  { name = "html", type = "path", placeholder = "FILE", help = "also write a report with charts" },
  { name = "jobs", type = "integer", min = 1, max = process.max_children,
    default = function() return math.min(cpus.count(), process.max_children) end,
    default_help = "one for each CPU", help = "runs at once" },
}) do
  table.insert(OPTIONS, option)
end

---@type perigee.Command
M.COMMAND = {
  name = "perigee simulate",
  summary = "Replays requests through policies onto simulated engines, in virtual time, and "
    .. "compares what the clients saw. The scripts, prefix index and queue are the router's own.",
  options = OPTIONS,
  epilogue = [[
Examples:
  perigee simulate --script-dir scripts --workload agents --html report.html
  perigee simulate --trace day.jsonl --policy mine,mine:penalty=2,lmetric --speed 1,2
  perigee simulate --engines 4,4:prefill-rate=6000 --fail 1:at=2m,for=30

Exits with 1 if a script raised an error or a run did not end.]],
}

return M
