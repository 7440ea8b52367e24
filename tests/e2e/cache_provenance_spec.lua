-- The semantic cache keeps an answer only for requests that would have had the same source.
local cache = require("support.cache")
local e2e = require("support")

local ask, fill, asking = cache.ask, cache.fill, cache.asking

local SCRIPTS = {
  ["steer.lua"] = [[
    local perigee = require("perigee")
    return {
      on_request = function(req)
        for _, backend in ipairs(perigee.backends(req.model)) do
          if backend.url == req:header("x-pin") then req:pin(backend) end
        end
        if req:header("x-translate") then req.path = "/v1/chat/completions" end
      end,
      before_route = function(req)
        if req:header("x-late") then req:set_policy("closed") end
      end,
      filter = function(req, backends)
        return req:header("x-spill") and not req.ctx.has_spilled and {} or backends
      end,
      on_unavailable = function(req)
        local way = req:header("x-spill")
        req.ctx.has_spilled = true
        if way == "query" then
          req.query = "tier=cheap"
        elseif way == "pin" then
          req:pin(perigee.backends("m")[1])
        elseif way == "body" then
          return req:leg({ edits = { max_tokens = 1 } }):relay()
        elseif way == "leg" then
          return req:leg({ model = "other" }):relay()
        end
        return true
      end,
      on_interrupt = function(_, progress) progress:finish("length") end,
    }]],
  ["closed.lua"] = [[return {
    on_request = function(req) return req:respond(403, "No.") end,
    route = function(_, backends) return backends[1] end,
  }]],
}

describe("a cached answer", function()
  local router, first, second
  local function name_self(call)
    call:answer({ call.mock.url })
  end
  local function add(fields)
    local engine = e2e.mock({ handler = name_self, models = fields.models })
    fields.url = engine.url
    assert.is_true(router.admin:post("/admin/backends", fields).status < 300)
    return engine
  end
  local function text_of(response)
    return response.json.choices[1].message.content
  end

  setup(function()
    first = e2e.mock({ handler = name_self, owned_by = "vllm" })
    router = cache.start({ engine = first, scripts = e2e.directory(SCRIPTS) })
    second = add({ models = { "m" } })
    add({ models = { "other" } })
    add({ models = { "big" }, upstream_model = "small", fallback_only = true })
  end)

  it("comes from the engine that a script has pinned", function()
    fill(router, "Pinned")
    for _, engine in ipairs({ first, second }) do
      local headers = { ["x-pin"] = engine.url }
      fill(router, "Pinned", nil, headers)
      assert.equal(engine.url, text_of(router:chat(asking("Pinned"), headers)))
    end
  end)

  it("comes from the engine that the query names", function()
    local texts = {}
    for _, row in ipairs(router:get("/engines").json) do
      if row.serving_models[1] == "m" then
        local body = asking("By id", { model = "m" })
        texts[text_of(router:post("/v1/chat/completions?id=" .. row.engine_id, body))] = true
      end
    end
    assert.same({ [first.url] = true, [second.url] = true }, texts)
  end)

  it("is not shared between queries", function()
    fill(router, "Query")
    local body = asking("Query", { model = "m" })
    assert.equal("miss", (cache.tier(router:post("/v1/chat/completions?a=1", body))))
  end)

  for _, way in ipairs({ "query", "pin", "body", "leg" }) do
    it("is not one that a script got by another " .. way, function()
      assert.equal("miss", ask(router, way, nil, { ["x-spill"] = way }))
      fill(router, way)
    end)
  end

  it("is not that of a spare with another model", function()
    for _ = 1, 2 do
      assert.equal("miss", ask(router, "Spare", { model = "big" }))
    end
  end)

  it("is not one that a script has ended after a break", function()
    local function break_off(call)
      call:begin_stream()
      call:token("Half")
      call:close()
    end
    first.handler, second.handler = break_off, break_off
    local text = router:stream(asking("Broken")):text()
    first.handler, second.handler = name_self, name_self
    assert.equal("Half", text)
    fill(router, "Broken")
  end)

  it("is not for a client of another route, whose answer a script would translate", function()
    fill(router, "Route")
    local body = asking("Route", { model = "m" })
    assert.equal(
      "miss",
      (cache.tier(router:post("/v1/completions", body, { ["x-translate"] = "1" })))
    )
  end)

  it("passes the checks of a policy that before_route has chosen", function()
    fill(router, "Late")
    assert.equal(403, router:chat(asking("Late"), { ["x-late"] = "1" }).status)
  end)
end)
