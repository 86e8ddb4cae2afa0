-- What a person's key allows. Its entry in keys.map is `person`, or `person|requests|expiry|model,model`.

local lab = require("lab")
local shares = require("shares")

local keys = {}

function keys.parse(entry)
    local requests, expiry, models = entry:match("|(%d*)|(%d*)|(.*)")
    return {
        person = entry:match("^[^|]+"),
        requests = tonumber(requests or "") or math.huge,
        expiry = tonumber(expiry or "") or math.huge,
        models = models or "",
    }
end

function keys.allows(key, model)
    if key.models == "" then return true end
    for name in key.models:gmatch("[^,]+") do
        if lab.names[name] == model.route then return true end
    end
    return false
end

function keys.has_expired(key)
    return os.time() >= key.expiry
end

-- Why the key may not begin this request, which HAProxy has counted already; or nothing.
function keys.refusal(key)
    if keys.has_expired(key) then return "expired_key" end
    local mine, others = 0, 0
    for person, counters in pairs(core.backends.people.stktable:dump()) do
        if person == key.person then mine = counters.conn_cur - 1 else others = others + counters.conn_cur end
    end
    if mine >= key.requests then return "too_many_for_key" end
    if not shares.has_room(mine, mine + others, lab.max_connections) then return "too_many_connections" end
end

return keys
