local testing = require("perigee.testing")

describe("system_prompt", function()
  local function sent(body, path)
    local router = testing.load("system_prompt", { options = { text = 'Say "hi".' } })
    return router:send({ body = body, path = path }).calls[1].body
  end

  it("inserts the prompt and leaves every other byte alone", function()
    assert.equal(
      '{"seed":9223372036854775807, "model":"m","tools":[],"messages":['
        .. '{"content":"Say \\"hi\\".","role":"system"},{"role":"user","content":"a"}]}',
      sent(
        '{"seed":9223372036854775807, "model":"m","tools":[],"messages":['
          .. '{"role":"user","content":"a"}]}'
      )
    )
  end)

  it("keeps the client's own", function()
    local body = '{"model":"m","messages":[{"role":"system","content":"Mine."}]}'
    assert.equal(body, sent(body))
  end)

  it("uses Anthropic's own member", function()
    local start = '{"model":"m","messages":[{"role":"user","content":"a"}]'
    assert.equal(start .. ',"system":"Say \\"hi\\"."}', sent(start .. "}", "/v1/messages"))
    local own = start .. ',"system":"Mine."}'
    assert.equal(own, sent(own, "/v1/messages"))
  end)

  it("leaves a form alone", function()
    assert.equal('{"model":"m"}', sent('{"model":"m"}', "/v1/audio/transcriptions"))
  end)

  it("leaves what is not a chat alone", function()
    local body = '{"model":"m","prompt":"a"}'
    assert.equal(body, sent(body, "/v1/completions"))
  end)
end)
