-- Hook: whether a chat may be answered from the cache, and its answer stored.

---@param req perigee.Request
---@return boolean
return function(req)
  -- A batch's lines differ in a word on purpose, or are equal in order to draw several samples.
  if req.batch then
    return false
  end
  local directives = (req:header("cache-control") or ""):lower()
  if directives:find("no-store", 1, true) or directives:find("no-cache", 1, true) then
    return false
  end
  -- These ask the engine for more than an answer: to keep it, or to hand over its KV cache.
  return req:get("store") ~= true and (req:get_raw("kv_transfer_params") or "null") == "null"
end
