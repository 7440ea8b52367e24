-- Reads a router's /metrics: `samples.scrape(router):sum("name", { label = "value" })`.
local assert = require("luassert")
local loop = require("support.loop")

local M = {}

local Page = {}
Page.__index = Page

local ESCAPES = { n = "\n", ['"'] = '"', ["\\"] = "\\" }

local function parse_labels(text)
  local labels = {}
  text = text:gsub("\\(.)", function(escaped)
    return ("\1%03d"):format(ESCAPES[escaped]:byte())
  end)
  for name, value in text:gmatch('([%w_]+)="([^"]*)"') do
    labels[name] = value:gsub("\1(%d%d%d)", string.char)
  end
  return labels
end

function M.scrape(router, path)
  local response = router:get(path or "/metrics")
  assert.equal(200, response.status)
  local page = setmetatable({ text = response.body, by_name = {} }, Page)
  for line in response.body:gmatch("[^\n]+") do
    local name, labels, value = line:match("^([%a_][%w_:]*)(.*) (%S+)$")
    if name then
      page.by_name[name] = page.by_name[name] or {}
      table.insert(page.by_name[name], { labels = parse_labels(labels), value = tonumber(value) })
    end
  end
  return page
end

-- Waits until the samples of that name, with at least these labels, add up to `value`.
function M.await(router, name, labels, value)
  loop.eventually(function()
    assert.equal(value, M.scrape(router):sum(name, labels), name)
  end)
end

-- The samples of that name that have at least these labels.
function Page:find(name, labels)
  local found = {}
  for _, sample in ipairs(self.by_name[name] or {}) do
    local matches = true
    for label, value in pairs(labels or {}) do
      matches = matches and sample.labels[label] == value
    end
    found[#found + 1] = matches and sample or nil
  end
  return found
end

-- Their sum, or nil if there are none.
function Page:sum(name, labels)
  local total
  for _, sample in ipairs(self:find(name, labels)) do
    total = (total or 0) + sample.value
  end
  return total
end

-- A label's values among them, sorted, each once.
function Page:values(name, label)
  local seen, values = {}, {}
  for _, sample in ipairs(self:find(name)) do
    local value = sample.labels[label]
    values[#values + 1], seen[value] = not seen[value] and value or nil, true
  end
  table.sort(values)
  return values
end

return M
