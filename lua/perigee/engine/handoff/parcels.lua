-- What stands for KV blocks: for each prompt, the state of the model after reading it. A decode
-- writes on from that state, and never reads the prompt into the model.
local hash = require("perigee.core.hash")
local peers = require("perigee.engine.handoff.peers")
local writers = require("perigee.engine.writer")

local M = {}

---@param prompt integer[]
---@return string
local function fingerprint(prompt)
  return hash.digest(table.concat(prompt, ","))
end

---@param inputs integer[][]
---@param states perigee.engine.Writer[]
---@return table parcel
function M.pack(inputs, states)
  local parcel = {}
  for i, prompt in ipairs(inputs) do
    parcel[i] = { prompt = fingerprint(prompt), state = states[i]:save() }
  end
  return parcel
end

---@param parcel table
---@param inputs integer[][]
---@return perigee.engine.Writer[]
function M.unpack(parcel, inputs)
  local states = {}
  for i, prompt in ipairs(inputs) do
    local item = parcel[i]
    if type(item) ~= "table" or item.prompt ~= fingerprint(prompt) then
      peers.fail("the prefill was of another prompt")
    end
    states[i] = writers.restore(item.state) or peers.fail("the prefill's state is malformed")
  end
  return states
end

return M
