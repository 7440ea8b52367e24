-- Gives each chat a system prompt, unless it brings its own. No other byte of the body changes.

---@type perigee.Script
return {
  options = {
    text = { default = "You are a helpful assistant." },
  },

  on_request = function(req, opts)
    local first_role = req:get({ "messages", 1, "role" })
    if req.api == "anthropic" then -- whose messages have no such role
      if not req:get_raw("system") then
        req:set("system", opts.text)
      end
    elseif first_role and first_role ~= "system" and first_role ~= "developer" then
      req:insert({ "messages", 1 }, { role = "system", content = opts.text })
    end
  end,
}
