local backoff = require("perigee.util.backoff")

describe("a pause before another try", function()
  it("doubles up to its bound, however long the failures last", function()
    local pauses = {}
    for i, earlier in ipairs({ 0, 1, 2, 3, 1e6 }) do
      pauses[i] = backoff.doubled(0.5, 3, earlier)
    end
    assert.same({ 0.5, 1, 2, 3, 3 }, pauses)
  end)

  it("is spread over the upper half of that", function()
    math.randomseed(1)
    local least, most = math.huge, 0
    for _ = 1, 1000 do
      local pause = backoff.jittered(0.5, 3, 2)
      least, most = math.min(least, pause), math.max(most, pause)
    end
    assert.is_true(least >= 1 and least < 1.1 and most > 1.9 and most <= 2)
  end)
end)
