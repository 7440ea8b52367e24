-- The sequences that one request has in the engine.
local chains = require("perigee.engine.chain")
local fields = require("perigee.engine.fields")
local hash = require("perigee.core.hash")
local system = require("perigee.core.system")

local M = {}

local process_seed, ids_made = system.random_seed(), 0

---@return string # 32 hex digits
function M.new_id()
  ids_made = ids_made + 1
  return hash.digest(process_seed .. " " .. ids_made):sub(1, 32)
end

-- For an answer's `id`: the request's X-Request-Id, as in vLLM, or else a new one.
---@param s perigee.engine.State
---@return string
function M.request_id(s)
  return s.host.request.header(s, "x-request-id") or M.new_id()
end

---@param s perigee.engine.State
---@param body table
---@param prompt integer[]
---@return perigee.engine.Chain
function M.chain(s, body, prompt)
  local salt = fields.optional(body, "cache_salt", "string")
  return chains.new(prompt, s.driver.settings.block_size, salt)
end

---@param s perigee.engine.State
---@param chain perigee.engine.Chain the prompt's, which is now this job's
---@param prompt_tokens integer
---@param output_tokens integer
---@param choice? perigee.engine.Choice
---@param is_transferred? boolean
function M.submit(s, chain, prompt_tokens, output_tokens, choice, is_transferred)
  ---@type perigee.engine.Job
  local job = {
    prompt_tokens = prompt_tokens,
    output_tokens = output_tokens,
    hashes = chain.hashes,
    is_transferred = is_transferred,
    chain = chain,
    choice = choice,
    progress = s.progress,
  }
  s.driver:submit(job)
  s.jobs[#s.jobs + 1] = job
end

---@param s perigee.engine.State
function M.wait(s)
  for _, job in ipairs(s.jobs) do
    while job.state ~= "finished" do
      s.progress:wait()
    end
  end
end

---@param s perigee.engine.State
function M.abort(s)
  for _, job in ipairs(s.jobs) do
    s.driver:abort(job)
  end
end

return M
