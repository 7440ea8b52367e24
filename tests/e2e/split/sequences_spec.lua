-- Requests for more than one sequence, which one hand-off cannot serve.
local split = require("support.split")
local traffic = require("support.traffic")

local function whole(fields)
  fields.stream, fields.stream_options = false, false
  return split.completion("Hello", fields)
end

local PROMPTS = {
  ["several prompts"] = whole({ prompt = { "One", "Two", "Three" } }),
  ["several lists of ids"] = whole({ prompt = { { 72, 105 }, { 72, 111 } } }),
}
local SAMPLES = {
  ["n = 2"] = whole({ n = 2 }),
  ["n = 2 for several prompts"] = whole({ n = 2, prompt = { "One", "Two" } }),
  ["n = 2 in a chat"] = split.chat("Hello", { n = 2, stream = false, stream_options = false }),
}
local SPLIT, DECODE, BOTH = { prefill = 1, decode = 1 }, { decode = 1 }, { both = 1 }

-- The calls that are made for several prompts and for several samples. None means a 400.
local CASES = {
  { "nixl", prompts = DECODE, samples = DECODE },
  { "layerwise", prompts = DECODE, samples = DECODE },
  { "disaggregated_prefill_orchestrated", prompts = DECODE, samples = DECODE },
  { "sglang", prompts = SPLIT },
  { "trtllm" },
  { "nixl", "both", prompts = BOTH, samples = BOTH },
  { "layerwise", "both", prompts = BOTH, samples = BOTH },
  { "sglang", "both", prompts = SPLIT, samples = BOTH },
  { "trtllm", "both", prompts = BOTH, samples = BOTH },
}

for _, case in ipairs(CASES) do
  describe(case[1] .. (case[2] and " with" or " without") .. " a backend for both", function()
    local fleet = split.shared(case[1], {
      roles = { "prefill", "decode", case[2] },
      args = { "--split-min-tokens=0" },
    })

    for kind, bodies in pairs({ prompts = PROMPTS, samples = SAMPLES }) do
      for name, body in pairs(bodies) do
        it((case[kind] and "serves " or "refuses ") .. name, function()
          if case[kind] then
            return assert.same(case[kind], fleet:serves(body):counts())
          end
          local response, trip = fleet:send(body)
          traffic.assert_error(response, 400, "unsplittable", "one choice")
          assert.same({}, trip:counts())
        end)
      end
    end
  end)
end
