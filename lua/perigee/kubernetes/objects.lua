-- What pods, Services and Endpoints say about engines.
local api = require("perigee.kubernetes.api")

local get = api.get

local M = {}

---@class perigee.KubeEngine
---@field host string
---@field uid? string
---@field labels table<string, string>
---@field can_sleep boolean

---@param object table
---@param ... string
---@return table[]
local function list_at(object, ...)
  return get("table", object, ...) or {}
end

---@param object table
---@param host string
---@param can_sleep boolean
---@return perigee.KubeEngine
local function new_engine(object, host, can_sleep)
  local labels = {}
  for name, value in pairs(list_at(object, "metadata", "labels")) do
    labels[tostring(name)] = get("string", value)
  end
  return {
    host = host,
    uid = get("string", object, "metadata", "uid"),
    labels = labels,
    can_sleep = can_sleep,
  }
end

---@param object table
---@return boolean
local function is_terminating(object)
  return get("string", object, "metadata", "deletionTimestamp") ~= nil
end

-- When a node is lost, its containers still look ready, and only the conditions tell.
---@param pod table
---@return boolean
local function is_ready(pod)
  local phase, containers =
    get("string", pod, "status", "phase"), list_at(pod, "status", "containerStatuses")
  local ready = containers[1] ~= nil and phase ~= "Failed" and phase ~= "Succeeded"
  for _, container in ipairs(containers) do
    ready = ready and get("boolean", container, "ready") == true
  end
  for _, condition in ipairs(list_at(pod, "status", "conditions")) do
    local kind, holds =
      get("string", condition, "type"), get("string", condition, "status") == "True"
    ready = ready and not (kind == "Ready" and not holds or kind == "DisruptionTarget" and holds)
  end
  return ready
end

-- With no command, the image's own may have the flag.
---@param pod table
---@return boolean
local function can_sleep(pod)
  for _, container in ipairs(list_at(pod, "spec", "containers")) do
    if get("string", container, "name") == "vllm" and not list_at(container, "command")[1] then
      return true
    end
    for _, part in ipairs({ "command", "args" }) do
      for _, word in ipairs(list_at(container, part)) do
        if tostring(word):find("%-%-enable[-_]sleep[-_]mode") then
          return true
        end
      end
    end
  end
  return false
end

---@param pod table
---@return perigee.KubeEngine? # nil unless it is to get new requests
function M.pods(pod)
  local address = get("string", pod, "status", "podIP") or ""
  if address ~= "" and is_ready(pod) and not is_terminating(pod) then
    return new_engine(pod, address, can_sleep(pod))
  end
end

-- A Service does not say how its pods are run, so each is asked whether it sleeps.
---@param service table
---@return perigee.KubeEngine?
function M.services(service)
  if not is_terminating(service) then
    local engine = new_engine(service, service.metadata.name, true)
    engine.labels.model = get("string", service, "spec", "selector", "model") or engine.labels.model
    return engine
  end
end

---@param endpoints table
---@return true? has_ready_address
function M.endpoints(endpoints)
  for _, subset in ipairs(list_at(endpoints, "subsets")) do
    if list_at(subset, "addresses")[1] then
      return true
    end
  end
end

return M
