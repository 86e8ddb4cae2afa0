-- The models that a key can use: their list, and which of them takes a request.

local keys = require("keys")
local lab = require("lab")
local naming = require("naming")
local replicas = require("replicas")
local replies = require("replies")

local ENTRY = '{"id":"%s","object":"model","created":0,"owned_by":"llamarig","status":%s,"meta":{%s}}'
-- In the words of llama-server's own router.
local LOADED, LOADING = '{"value":"loaded"}', '{"value":"loading"}'
local UNLOADED, FAILED = '{"value":"unloaded"}', '{"value":"unloaded","failed":true}'

local models = {}

-- Nil for one that is stopped everywhere. The context is that of its smallest slot.
local function condition(model)
    local states, context = {}, nil
    for _, replica in ipairs(model.replicas) do
        local state, own = replicas.state(replica), replicas.figures(replica).context
        states[state] = true
        if state ~= "stopped" and own > 0 then context = math.min(context or own, own) end
    end
    if states.serving then return LOADED, context end
    if states.loading or states.waking or states.changing then return LOADING, context end
    if states.idle then return UNLOADED, context end
    if states.failing or states.down or states.unable then return FAILED, context end
    if states.paused then return UNLOADED, context end
end

-- As JSON; or nil, where the list does not have it.
local function entry_of(key, name)
    local model = lab.routes[lab.names[name]]
    if not (model and keys.allows(key, model)) then return nil end
    local status, context = condition(model)
    return status and ENTRY:format(name, status, context and ('"n_ctx":%d'):format(context) or "")
end

function models.show(applet)
    local key = keys.parse(applet:get_var("txn.key"))
    if keys.has_expired(key) then return replies.refuse(applet, "expired_key") end
    local name = applet.path:match("/models/(.+)")
    if name then
        local entry = entry_of(key, naming.in_url(name))
        if not entry then return replies.refuse(applet, "unknown_model") end
        return replies.send(applet, 200, entry)
    end
    local entries = {}
    for _, listed in ipairs(lab.listed) do entries[#entries + 1] = entry_of(key, listed) end
    replies.send(applet, 200, ('{"object":"list","data":[%s]}'):format(table.concat(entries, ",")))
end

local function the_only_one(key)
    local allowed, running = {}, {}
    for _, model in pairs(lab.routes) do
        if keys.allows(key, model) then
            allowed[#allowed + 1] = model
            if condition(model) then running[#running + 1] = model end
        end
    end
    if #running == 1 then return running[1] end
    if #allowed == 1 then return allowed[1] end
end

-- Returns the model; or nil and a refusal.
function models.choose(key, name)
    local model = lab.routes[lab.names[name]]
    if model and not keys.allows(key, model) then return nil, "model_not_allowed" end
    if model then return model end
    local default = lab.routes[lab.names[lab.default_model]]
    if default and keys.allows(key, default) then return default end
    if name or lab.default_model ~= "" and not default then return nil, "unknown_model" end
    return the_only_one(key), "missing_model"
end

return models
