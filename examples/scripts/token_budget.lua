-- A budget of tokens a minute for each tenant. A request reserves the most that it could use, and
-- settles for what it did use, so that a burst of requests cannot overdraw.
local perigee = require("perigee")

-- Only the tenants in `tenants` get series of their own, since any client can send the header.
local spent, refusals

---@type perigee.Script
return {
  priority = 100,
  options = {
    per_minute = { default = 100000, min = 1, help = "tokens for a tenant that `tenants` lacks" },
    tenants = { default = {}, help = "tokens a minute, by tenant" },
    header = { type = "string", help = "names the tenant; use one that your gateway sets" },
    assumed_output = { default = 1024, min = 0, help = "reserved when there is no max_tokens" },
  },

  init = function(opts)
    local known = {}
    for tenant in pairs(opts.tenants) do
      known[#known + 1] = tenant
    end
    spent = perigee.metrics.counter("budget_spent_tokens_total", {
      help = "Tokens charged to a tenant's budget.",
      labels = { "tenant" },
      values = { tenant = known },
    })
    refusals = perigee.metrics.counter("budget_refusals_total", {
      help = "Requests refused because the budget was spent.",
      labels = { "tenant" },
      values = { tenant = known },
    })
  end,

  on_request = function(req, opts)
    local tenant = opts.header and req:header(opts.header) or req.caller
    local budget = opts.tenants[tenant] or opts.per_minute
    local output = tonumber(req:get("max_completion_tokens"))
      or tonumber(req:get("max_tokens"))
      or tonumber(req:get("max_output_tokens"))
      or tonumber(req:get({ "parameters", "max_new_tokens" }))
    local tokens =
      math.min(req:prompt_tokens() + math.max(output or opts.assumed_output, 0), budget)

    local key, rate = "tokens:" .. tenant, budget / 60
    local granted, wait = perigee.limit.take(key, tokens, rate, budget)
    if not granted then
      refusals:inc(tenant)
      return req:respond(429, "Your token budget is spent.", { ["retry-after"] = math.ceil(wait) })
    end
    req.ctx.reserved = { tenant = tenant, key = key, tokens = tokens, rate = rate }
  end,

  -- Runs on every exit, so a client that leaves pays only for what it got.
  on_finish = function(req, result)
    local reserved = req.ctx.reserved
    if reserved then
      perigee.limit.refund(reserved.key, reserved.tokens - result.usage.total_tokens, reserved.rate)
      spent:add(result.usage.total_tokens, reserved.tenant)
    end
  end,
}
