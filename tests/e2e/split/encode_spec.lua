-- Media go to an encoder before any engine reads the prompt.
local health = require("support.health")
local split = require("support.split")

local TEXT = { type = "text", text = "Hello" }
local PARTS = {
  split.image("AAAA"),
  TEXT,
  { type = "video_url", video_url = { url = "data:video/mp4;base64,BBBB" } },
  { type = "audio_url", audio_url = { url = "data:audio/wav;base64,CCCC" } },
  { type = "input_audio", input_audio = { data = "DDDD", format = "wav" } },
}
local FLEETS = {
  { roles = { "encode", "encode", "both" }, reader = "both" },
  { "nixl", roles = { "encode", "encode", "prefill", "decode" }, reader = "prefill" },
  { "layerwise", roles = { "encode", "encode", "prefill", "decode" }, reader = "prefill" },
}

for _, case in ipairs(FLEETS) do
  describe("encoding with " .. (case[1] or "no protocol"), function()
    local fleet = split.shared(case[1], { roles = case.roles })

    it("sends all parts at once, each in a request of its own, and then the prompt", function()
      for _, fields in ipairs({ {}, split.WHOLE }) do
        local body = split.chat(PARTS, fields)
        local plan = { encode = { "hold", "hold", "hold", "hold" } }
        local trip, indexes = fleet:begin(body, plan, { ["X-Request-Id"] = "r" }), {}
        trip:at("encode", 4)
        assert.same({ encode = 4 }, trip:counts())
        for i, call in ipairs(trip:of("encode")) do
          indexes[i] = call.headers["x-request-id"]:match("^r:(%d):%x%x%x%x%x%x$")
          trip:release("encode", nil, i)
        end
        table.sort(indexes)
        assert.same({ "0", "1", "2", "3" }, indexes)
        fleet:assert_unbroken(body, trip)
        assert.same(PARTS, trip:at(case.reader).json.messages[1].content)
      end
    end)

    it("finds media in every message", function()
      local body = split.chat({ split.image("AAAA") })
      body.messages[2] = { role = "assistant", content = "An image" }
      body.messages[3] = { role = "user", content = { TEXT, split.image("BBBB") } }
      assert.equal(2, fleet:serves(body):counts().encode)
    end)

    it("gives the encoder the options that an embedding depends on", function()
      local fields = { mm_processor_kwargs = { max_pixels = 64 }, media_io_kwargs = { fps = 2 } }
      assert.equal(4, fleet:serves(split.chat(PARTS, fields)):counts().encode)
    end)

    it("encodes every one of many parts, in at most 16 requests", function()
      local parts = {}
      for i = 1, 40 do
        parts[i] = split.image("AAAA" .. i)
      end
      assert.is_true(fleet:serves(split.chat(parts)):counts().encode <= 16)
    end)

    it("leaves text alone", function()
      for _, content in ipairs({ '"image_url"', { TEXT } }) do
        assert.is_nil(fleet:serves(split.chat(content)):counts().encode)
      end
    end)

    it("closes the other encodes when one is refused", function()
      local trip = fleet:begin(split.chat(PARTS), { encode = { "hold", "hold", "hold", 400 } })
      assert.equal(400, trip:response().status)
      for i = 1, 3 do
        trip:at("encode", i):wait_closed()
      end
      assert.same({ encode = 4 }, trip:counts())
    end)

    it("is left to the engine that reads the prompt when every encoder fails", function()
      fleet.world.has_encoder = false
      finally(function()
        fleet.world.has_encoder = true
      end)
      local trip = fleet:serves(split.chat({ split.image("AAAA") }), { encode = { 500, 500 } })
      assert.equal(2, trip:counts().encode)
      assert.is_nil(trip:at(case.reader).json.ec_transfer_params)
    end)

    it("goes on with a stream that breaks", function()
      local body = split.chat({ split.image("AAAA"), TEXT })
      local trip = fleet:serves(body, { decode_output = { "reset" }, both_output = { "reset" } })
      assert.equal(2, trip:counts()[case.reader])
    end)

    it("is left out while no encoder takes requests", function()
      local function set(action, has_encoder)
        for _, encoder in ipairs(fleet.encode) do
          health.ask(fleet.router, action, encoder, 10)
        end
        fleet.world.has_encoder = has_encoder
      end
      set("drain", false)
      finally(function()
        set("restore", true)
      end)
      local trip = fleet:serves(split.chat(PARTS))
      assert.is_nil(trip:counts().encode)
      assert.is_nil(trip:at(case.reader).json.ec_transfer_params)
    end)
  end)
end
