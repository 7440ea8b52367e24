-- For vectors_100k: fills a partition, and times searches in it.
local perigee = require("perigee")

local DIMENSIONS, TOPICS = 384, 200
local store = perigee.store("bench")

local function noise(weight, base)
  local numbers = {}
  for i = 1, DIMENSIONS do
    local bell = math.sqrt(-2 * math.log(1 - math.random())) * math.cos(2 * math.pi * math.random())
    numbers[i] = (base and base[i] or 0) + weight * bell
  end
  return numbers
end

local topics = {}

-- As with sentences' embeddings, all lean one way: the cosine is about 0.2 between topics, and
-- from 0.55 to 0.9 within one.
local function topic(number)
  if not topics[number] then
    math.randomseed(0)
    local common = noise(0.55)
    math.randomseed(-number)
    topics[number] = noise(1, common)
  end
  return topics[number]
end

local function stored(kind, number)
  local base = kind == "clustered" and topic(number % TOPICS + 1) or nil
  math.randomseed(number)
  return noise(0.35 + 0.65 * math.random(), base)
end

local function fill(kind, first, last)
  for number = first, last do
    local options = { partition = kind, vector = perigee.vectors.new(stored(kind, number)) }
    assert(store:set(kind .. number, "an answer", options))
  end
  return {}
end

-- Every other query is near a stored vector, which must be found. The rest are new.
local function search(kind, first, last, count, threshold)
  local times = {}
  for turn = first, last do
    local number = turn % 2 == 0 and turn * 7919 % count + 1 or count + turn
    local vector = perigee.vectors.new(noise(0.08, stored(kind, number)))
    local began = perigee.now()
    local matches =
      assert(perigee.vectors.search(store, kind, vector, { threshold = threshold, limit = 5 }))
    times[#times + 1] = perigee.now() - began
    assert(number > count or matches[1].key == kind .. number, "a near vector was missed")
  end
  return times
end

return {
  on_request = function(req)
    local kind, first, last = req:get("kind"), req:get("first"), req:get("last")
    if kind then
      local work = req:get("threshold") and search or fill
      req:respond(200, work(kind, first, last, req:get("count"), req:get("threshold")))
    end
  end,
}
