-- Checks what a script says about a metric.
local arguments = require("perigee.util.arguments")
local registry = require("perigee.core.registry")
local suggest = require("perigee.util.suggest")
local tables = require("perigee.util.tables")
local text = require("perigee.util.text")

local M = {}

M.MAX_BYTES = 128 -- of a name, and of a label's value
local MAX_HELP_BYTES = 1024
local MAX_LISTED_VALUES = 1000
local DEFAULT_BUCKETS = { 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10 }

local FIELDS = { help = "string", labels = "table", values = "table" }
local HISTOGRAM_FIELDS = { help = "string", labels = "table", values = "table", buckets = "table" }

-- Whole prefixes, so that no metric which a later release adds can break a script.
local RESERVED = {
  { "^perigee_", "names that begin with perigee_ are the router's" },
  { "^process_", "names that begin with process_ are the router's" },
  { "^vllm:", "names that begin with vllm: are the router's and the engines'" },
  { "^router_%l+_usage_percent$", "router_*_usage_percent are the router's" },
  { "^up$", "Prometheus makes that series for each target" },
  { "^scrape_", "names that begin with scrape_ are Prometheus' own" },
  { "^__", "names that begin with __ are Prometheus' own" },
}

local CACHE_METRICS = "^vllm:semantic_cache_" -- a plugin's, which users can replace

---@alias perigee.MetricKind "counter"|"gauge"|"histogram"

---@class perigee.MetricDeclaration
---@field kind perigee.MetricKind
---@field name string
---@field file string
---@field help string
---@field labels string[]
---@field listed table<integer, table<any, string>?> by a label's position: each value's text
---@field buckets? number[]
---@field samples string[] the names that it takes up
---@field shape string while this stays the same, reloads keep its values
---@field metric? perigee.LiveMetric from when its version goes live

---@param format string
---@param ... any
local function refuse(format, ...)
  error(format:format(...), 0)
end

-- A copy, since the script may change its own table later.
---@param what string
---@param list any
---@param types string
---@param max integer
---@return any[]
local function read_list(what, list, types, max)
  arguments.check(what, list, "table")
  local items, count = {}, 0
  for _ in next, list do
    count = count + 1
  end
  if count > max then
    refuse("%s has %d entries, and the most is %d", what, count, max)
  end
  for i = 1, count do
    items[i] = rawget(list, i)
    if items[i] == nil then
      refuse("%s must be a list, with no names or gaps", what)
    end
    arguments.check(("%s[%d]"):format(what, i), items[i], types)
  end
  return items
end

---@param name any
---@param kind perigee.MetricKind
---@return string[] samples
local function read_name(name, kind)
  arguments.check("the metric's name", name, "string")
  if not name:find("^[%a_:][%w_:]*$") or #name > M.MAX_BYTES then
    local rule = "up to %d letters, digits, _ and :, with no digit first"
    refuse("the metric's name must be " .. rule .. ", not %s", M.MAX_BYTES, text.quote(name))
  end
  local samples = kind == "histogram"
      and { name, name .. "_bucket", name .. "_sum", name .. "_count" }
    or { name }
  for _, sample in ipairs(samples) do
    for _, rule in ipairs(RESERVED) do
      if sample:find(rule[1]) and not sample:find(CACHE_METRICS) then
        refuse("the name %s is taken: %s", sample, rule[2])
      end
    end
  end
  return samples
end

---@param given any
---@return string[]
local function read_labels(given)
  local labels = read_list("labels", given, "string", registry.max_labels)
  for i, label in ipairs(labels) do
    if not label:find("^[%a_][%w_]*$") or #label > M.MAX_BYTES then
      local rule = "up to %d letters, digits and _, with no digit first"
      refuse("labels[%d] must be " .. rule .. ", not %s", i, M.MAX_BYTES, text.quote(label))
    elseif label:find("^__") or label == "le" or label == "quantile" then
      refuse("labels[%d] cannot be %s, which Prometheus reserves", i, label)
    elseif tables.index_of(labels, label) < i then
      refuse("labels has %s twice", label)
    end
  end
  return labels
end

-- 200 and "200" are one value, whichever is listed.
---@param what string
---@param given any
---@return table<any, string>
local function read_values(what, given)
  local texts = {}
  for i, value in ipairs(read_list(what, given, "string|number|boolean", MAX_LISTED_VALUES)) do
    local written = tostring(value)
    if #written > M.MAX_BYTES then
      refuse("%s[%d] is longer than %d bytes", what, i, M.MAX_BYTES)
    end
    texts[value], texts[written] = written, written
    for _, twin in ipairs({ true, false, tonumber(written) }) do
      if twin == twin and tostring(twin) == written then
        texts[twin] = written
      end
    end
  end
  return texts
end

---@param given table
---@param labels string[]
---@return table<integer, table<any, string>?>
local function read_listed(given, labels)
  local listed = {}
  for label, values in next, given do
    local position = tables.index_of(labels, label)
    if not position then
      local hint = suggest.hint(label, labels)
      refuse("values has %s, which is not in labels%s", text.quote(tostring(label)), hint)
    end
    listed[
      position --[[@as integer]]
    ] = read_values("values." .. label, values)
  end
  return listed
end

---@param given any
---@return number[]
local function read_buckets(given)
  local buckets = read_list("buckets", given, "number", registry.max_buckets)
  for i, bound in ipairs(buckets) do
    if math.abs(bound) == math.huge then
      refuse("buckets[%d] must be finite; the +Inf bucket is always there", i)
    elseif i > 1 and bound <= buckets[i - 1] then
      refuse("buckets must rise, and buckets[%d] does not", i)
    end
  end
  return buckets
end

-- Whether a label's values are listed counts, because a list should clear out what came before it.
---@param declared perigee.MetricDeclaration
---@return string
local function shape_of(declared)
  local parts = { declared.kind }
  for i, label in ipairs(declared.labels) do
    parts[#parts + 1] = declared.listed[i] and label .. "=" or label
  end
  for _, bound in ipairs(declared.buckets or {}) do
    parts[#parts + 1] = ("%.17g"):format(bound)
  end
  return table.concat(parts, " ")
end

-- Raises, naming the argument that is wrong.
---@param kind perigee.MetricKind
---@param name any
---@param options any
---@param file string
---@return perigee.MetricDeclaration
function M.read(kind, name, options, file)
  local samples, is_histogram = read_name(name, kind), kind == "histogram"
  options = options == nil and {} or options
  arguments.check("the metric's options", options, "table")
  arguments.check_fields("a " .. kind, options, is_histogram and HISTOGRAM_FIELDS or FIELDS)
  local help, labels = rawget(options, "help") or "", read_labels(options.labels or {})
  if #help > MAX_HELP_BYTES then
    refuse("help is longer than %d bytes", MAX_HELP_BYTES)
  end
  local declared = {
    kind = kind,
    name = name,
    file = file,
    help = help:find("%S") and help or ("Declared in %s."):format(file),
    labels = labels,
    listed = read_listed(options.values or {}, labels),
    buckets = is_histogram and read_buckets(options.buckets or DEFAULT_BUCKETS) or nil,
    samples = samples,
  }
  declared.shape = shape_of(declared)
  return declared
end

-- Calls `found` with each value that `a` lists and `b` does not. They have one shape.
---@param a perigee.MetricDeclaration
---@param b perigee.MetricDeclaration
---@param found fun(label: string, value: string)
function M.each_missing_value(a, b, found)
  for position, texts in pairs(a.listed) do
    for value, written in pairs(texts) do
      if value == written and not b.listed[position][written] then
        found(a.labels[position], written)
      end
    end
  end
end

return M
