-- The public routes about single engines: /engines, /sleep, /wake_up and /is_sleeping.
local answer = require("perigee.exchange.answer")
local failures = require("perigee.exchange.failures")
local fleet = require("perigee.fleet")
local ids = require("perigee.fleet.ids")
local json = require("perigee.core.json")
local questions = require("perigee.threads.questions")
local router = require("perigee.exchange.router")
local tables = require("perigee.util.tables")

local M = {}

local NO_SLEEP_MODE = "The engine has no %s. vLLM needs --enable-sleep-mode"
  .. " and VLLM_SERVER_DEV_MODE=1."

---@param s perigee.State
function M.list(s)
  local cards = json.array()
  for i, entry in ipairs(fleet.current.entries) do
    cards[i] = {
      engine_id = ids.of(entry),
      serving_models = json.array(tables.copy(entry.models or {})),
      created = entry.created,
    }
  end
  answer.send(s, 200, json.encode(cards))
end

-- Passes the call on to the engine that `?id=` names.
---@param s perigee.State
function M.sleep_call(s)
  local id, query = ids.take_from(s.query)
  local entry = id and ids.find(id)
  if not entry then
    return answer.fail(s, id and id ~= "" and failures.unknown_engine(id) or failures.no_engine_id)
  end
  local result = questions.ask("sleep", { url = entry.url, route = s.path, query = query })
  local reply = result.reply
  if not reply then
    router.refuse(s, 502, "engine_unreachable", "The engine failed: " .. result.problem .. ".")
  elseif reply.status == 404 then
    router.refuse(s, 404, "no_sleep_mode", NO_SLEEP_MODE:format(s.path))
  elseif reply.status < 300 and s.path ~= "/is_sleeping" then
    answer.send(s, 200, '{"status":"success"}')
  else
    answer.send(s, reply.status, reply.body, { ["content-type"] = reply.headers["content-type"] })
  end
end

return M
