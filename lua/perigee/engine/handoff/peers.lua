-- Both ends of the calls between simulated engines, which stand in for a KV connector. Requests
-- name the hosts, so only loopback is ever dialled.
local answer = require("perigee.exchange.answer")
local fetch = require("perigee.core.fetch")
local fields = require("perigee.engine.fields")
local json = require("perigee.core.json")
local urls = require("perigee.util.url")

local M = { PATIENCE_SECONDS = 300, PATH = "/simulated/transfer" }

local CALL_SECONDS = 10
local MAX_KEY_BYTES = 2 ^ 18 -- SGLang's has a room for each of a request's sequences
local HEADERS = { ["content-type"] = "application/json" }

-- Where other engines reach this one.
---@param s perigee.engine.State
---@return string host
---@return integer port
function M.own_address(s)
  local host, port = s.driver.settings.host, s.driver.settings.port
  return host == "0.0.0.0" and "127.0.0.1" or host == "::" and "::1" or host, port
end

-- Refuses all but a URL on loopback.
---@param spelled string
---@param name string the member that it came from
---@return string url
function M.check_url(spelled, name)
  local url, cause = urls.parse(spelled)
  if url and not urls.is_loopback(url.host) then
    cause = "a simulated engine calls only loopback"
  end
  if cause then
    fields.refuse(name, ("%s names %s: %s."):format(name, urls.quote(spelled), cause))
  end
  return assert(url).url
end

-- The engine that an object names in its members PREFIXhost and PREFIXport.
---@param object table
---@param prefix string
---@return string url
function M.named_by(object, prefix)
  local host_name, port_name = prefix .. "host", prefix .. "port"
  local host = fields.required(object, host_name, "string"):gsub("^%[(.*)%]$", "%1")
  fields.required(object, port_name, "number")
  if not urls.is_host(host) then
    fields.refuse(host_name, host_name .. " must be a host name or an IP address.")
  end
  local template = host:find(":") and "http://[%s]:%d" or "http://%s:%d"
  return M.check_url(template:format(host, fields.integer(object, port_name, 1, 65535)), host_name)
end

-- A failure is this engine's, not its client's. Never returns.
---@param cause string
function M.fail(cause)
  fields.refuse(nil, ("The transfer failed: %s."):format(cause), 500)
end

---@param url string a checked one
---@param message table
---@param patience number seconds for which the other end may wait
---@return perigee.core.FetchResponse
function M.post(url, message, patience)
  local response, reason = fetch.request({
    url = url,
    headers = HEADERS,
    body = json.encode(message),
    timeout = patience + CALL_SECONDS,
    no_proxy = true,
  })
  if not response then
    M.fail(("%s did not answer: %s"):format(url, reason))
  end
  return assert(response)
end

---@param peer string
---@param message { action: "put"|"take"|"peek", key: string, parcel?: table, patience?: number }
---@return table? parcel
function M.call(peer, message)
  local response = M.post(peer .. M.PATH, message, message.patience or 0)
  local reply = response.status == 200 and json.decode(response.body)
  if fields.kind(reply) ~= "object" then
    M.fail(("%s answered %d"):format(peer, response.status))
  end
  return type(reply.parcel) == "table" and reply.parcel or nil
end

---@param peer string
---@param key string
---@param patience number
---@return table parcel
function M.pull(peer, key, patience)
  local parcel = M.call(peer, { action = "take", key = key, patience = patience })
  if not parcel then
    M.fail(peer .. " has no such prefill: it is unknown, used or expired")
  end
  return assert(parcel)
end

-- The handler of PATH.
---@param s perigee.engine.State
---@param body table
function M.serve(s, body)
  local action, key = body.action, fields.required(body, "key", "string")
  local parcel
  if #key > MAX_KEY_BYTES then
    fields.refuse("key", ("key may have at most %d bytes."):format(MAX_KEY_BYTES))
  elseif action == "put" then
    s.shelf:put(key, fields.required(body, "parcel", "array"))
  elseif action == "peek" then
    parcel = s.shelf:peek(key)
  elseif action == "take" then
    parcel = s.shelf:take(key, fields.integer(body, "patience", 0, M.PATIENCE_SECONDS) or 0)
  else
    fields.refuse("action", 'action must be "put", "take" or "peek".')
  end
  answer.send(s, 200, json.encode({ parcel = parcel }))
end

return M
