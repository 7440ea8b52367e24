# The script directory. An edit goes live without a restart, once the kubelet has updated the volume.
apiVersion: v1
kind: ConfigMap
metadata:
  name: perigee-scripts
data:
  skip_canaries.lua: |
    -- Pods with the label track=canary get only the requests that ask for them.
    return {
      filter = function(req, backends)
        if req:header("x-canary") then
          return nil
        end
        local stable = {}
        for _, backend in ipairs(backends) do
          if backend.labels.track ~= "canary" then
            stable[#stable + 1] = backend
          end
        end
        return stable
      end,
    }
