-- The public routes: those that are proxied, and those that the router answers itself.
local answer = require("perigee.exchange.answer")
local dialects = require("perigee.dialects")
local engine_routes = require("perigee.routes.engines")
local failures = require("perigee.exchange.failures")
local fleet = require("perigee.fleet")
local json = require("perigee.core.json")
local lifecycle = require("perigee.threads.lifecycle")
local openai = require("perigee.dialects.openai")
local perf = require("perigee.split.perf")
local pipeline = require("perigee.request.pipeline")
local registry = require("perigee.core.registry")
local reports = require("perigee.core.report")
local router = require("perigee.exchange.router")
local scrapes = require("perigee.exchange.scrapes")
local stage_metrics = require("perigee.split.metrics")
local system = require("perigee.core.system")
local url = require("perigee.util.url")

local MODEL_PREFIX = "/v1/models/"

---@param model string
---@return table
local function model_card(model)
  return {
    id = model,
    object = "model",
    created = fleet.current.first_seen[model],
    owned_by = "vllm",
    root = json.null,
    parent = json.null,
  }
end

---@type perigee.Routes
local routes = {
  ["/health"] = {
    GET = function(s)
      if lifecycle.is_stopping then
        return answer.send(s, 503, '{"status":"draining"}')
      elseif fleet.current.is_stale then
        return answer.send(s, 503, '{"status":"Service discovery module is down."}')
      end
      local config = fleet.current.dynamic_config
      local more = config and ',"dynamic_config":' .. json.encode(config) or ""
      answer.send(s, 200, '{"status":"healthy"' .. more .. "}")
    end,
  },
  ["/version"] = {
    GET = function(s)
      answer.send(s, 200, json.encode({ version = system.version }))
    end,
  },
  ["/metrics"] = {
    GET = function(s)
      scrapes.send(s, registry.scrape())
    end,
  },
  ["/metrics/engines"] = {
    GET = function(s)
      scrapes.send(s, reports.merge())
    end,
  },
  ["/prometheus/metrics"] = { GET = stage_metrics.serve },
  ["/perf_metrics"] = { GET = perf.serve },
  ["/engines"] = { GET = engine_routes.list },
  ["/sleep"] = { POST = engine_routes.sleep_call },
  ["/wake_up"] = { POST = engine_routes.sleep_call },
  ["/is_sleeping"] = { GET = engine_routes.sleep_call },
  ["/v1/models"] = {
    GET = function(s)
      local cards = json.array()
      for i, model in ipairs(fleet.current.models) do
        cards[i] = model_card(model)
      end
      answer.send(s, 200, '{"object":"list","data":' .. json.encode(cards) .. "}")
    end,
  },
  [MODEL_PREFIX] = {
    GET = function(s, rest)
      local model = url.unescape(rest)
      if fleet.current.pools[model] then
        return answer.send(s, 200, json.encode(model_card(model)))
      end
      router.refuse(s, 404, "model_not_found", failures.unknown_model(model).message)
    end,
  },
}

---@param dialect perigee.Dialect
---@return fun(s: perigee.State)
local function proxying(dialect)
  return dialect == openai and pipeline.serve
    or function(s)
      s.dialect = dialect
      return pipeline.serve(s)
    end
end

-- An engine's answer to it would have a length and no body.
---@param s perigee.State
local function refuse_head(s)
  router.refuse(s, 405, "method_not_allowed", "HEAD is not proxied.", { allow = "GET" })
end

for path, by_method in pairs(dialects.routes) do
  routes[path] = { HEAD = by_method.GET and refuse_head }
  for method, dialect in pairs(by_method) do
    routes[path][method] = proxying(dialect)
  end
end

return routes
