local joins = require("perigee.perf.join")
local json = require("perigee.core.json")

local P, D = "http://p:1", "http://d:2"

local function pair(key, started)
  started = started or 1
  return {
    id = "r" .. key,
    key = tostring(key),
    arrived = started,
    prefill = { url = P, started = started, completed = started + 1 },
    decode = { url = D, started = started + 1, completed = started + 2 },
  }
end

local function new(limit)
  return joins.new(limit, function() end)
end

-- `pages` has each engine's entries as { key, name, arrival }, or how its reading ends.
local function collect(join, pages, now)
  join:collect(function(urls)
    local readings = {}
    for _, url in ipairs(urls) do
      local page = pages[url] or {}
      readings[url] = type(page) == "string" and page or "read"
      for _, entry in ipairs(type(page) == "table" and page or {}) do
        local text = json.encode({ name = entry[2] })
        join:entries_of(url):add({ key = tostring(entry[1]), text = text, arrival = entry[3] or 0 })
      end
    end
    return readings
  end, now or 0)
  local function name_of(entry)
    return entry == json.null and "null" or entry.name or entry.measured_by
  end
  local names = {}
  for i = 1, join.ready:count() do
    local record = json.decode(join.ready:shift())
    names[i] = name_of(record.ctx_perf_metrics) .. "+" .. name_of(record.gen_perf_metrics)
  end
  return table.concat(names, " ")
end

describe("the join of /perf_metrics", function()
  it("gives the router's timings for an entry that is still missing 30 s later", function()
    local join = new(9)
    join:add(pair(1))
    assert.equal("", collect(join, { [P] = { { 1, "p" } } }, 100))
    assert.equal("", collect(join, {}, 129))
    assert.equal("p+router", collect(join, {}, 130))
    assert.equal("", collect(join, {}, 200))
  end)

  it("waits for a prefill engine that cannot be read, but not for one without the entry", function()
    local join = new(9)
    join:add(pair(1))
    join:add(pair(2))
    assert.equal("", collect(join, { [P] = "failed", [D] = { { 1, "d1" }, { 2, "d2" } } }))
    assert.equal("p1+d1 null+d2", collect(join, { [P] = { { 1, "p1" } } }))
  end)

  it("tells entries with one id apart by their arrival", function()
    local join = new(9)
    join:add(pair(1, 20))
    join:add(pair(1, 10))
    local decodes = { { 1, "stale", 2 }, { 1, "early", 11.1 }, { 1, "late", 21.1 } }
    assert.equal("router+late router+early", collect(join, { [P] = "none", [D] = decodes }))
  end)

  it("matches before it trims, and then drops the oldest entries", function()
    local join = new(2)
    join:add(pair(1))
    local page = { { 1, "a" }, { 2, "b" }, { 3, "c" }, { 4, "d" } }
    assert.equal("a+a", collect(join, { [P] = page, [D] = page }))
    join:add(pair(2))
    join:add(pair(3))
    assert.equal("c+c", collect(join, {}))
  end)

  it("leaves a request that ends during a read to the next", function()
    local join = new(9)
    join:collect(function()
      join:add(pair(1))
      return {}
    end, 0)
    assert.equal("p+d", collect(join, { [P] = { { 1, "p" } }, [D] = { { 1, "d" } } }))
  end)
end)

describe("json.each_raw", function()
  it("gives each entry's own text, and refuses what is no array", function()
    local found = {}
    for text in assert(json.each_raw(' [ 18446744073709551615 , {"a": "],"},[1.0] ] ')) do
      collectgarbage()
      found[#found + 1] = text
    end
    assert.same({ "18446744073709551615", '{"a": "],"}', "[1.0]" }, found)
    assert.same({ nil, "not a JSON array" }, { json.each_raw("{}") })
    assert.matches("invalid JSON", select(2, json.each_raw("[1,")))
  end)
end)
