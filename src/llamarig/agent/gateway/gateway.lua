-- The two things that HAProxy's configuration language cannot say.

local BACKSLASH = 92

local function end_of_string(text, at)
    repeat
        at = text:find('"', at + 1, true)
        local before = at and at - 1
        while before and text:byte(before) == BACKSLASH do before = before - 1 end
    until not at or (at - before) % 2 == 1
    return at
end

-- Finds the top-level `model` of a JSON body, at any depth of nesting around it.
core.register_action("find_model", { "http-req" }, function(txn)
    local body, depth = txn.sf:req_body() or "", 0
    local at = body:find('[%[%]{}"]')
    while at do
        local mark = body:sub(at, at)
        if mark == '"' then
            local model = depth == 1 and body:match('^"model"%s*:%s*"([^"]*)"', at)
            if model then return txn:set_var("txn.model", (model:gsub("\\/", "/"))) end
            at = end_of_string(body, at)
        else
            depth = depth + ((mark == "{" or mark == "[") and 1 or -1)
        end
        at = at and body:find('[%[%]{}"]', at + 1)
    end
end)

-- Holds a request until a replica is up, or until all of them have been down for `patience` seconds.
core.register_action("wait_for_replica", { "http-req" }, function(txn, patience)
    local route, deadline = core.backends[txn.sf:req_hdr("x-rig-route")], core.now().sec + tonumber(patience)
    while route and core.now().sec <= deadline do
        local hopeful = false
        for name, server in pairs(route.servers) do
            local stats = server:get_stats()
            if name ~= "waiting-room" then
                if stats.status:find("^UP") then return txn:set_var("txn.ready", true) end
                hopeful = hopeful or stats.lastchg < tonumber(patience)
            end
        end
        if not hopeful then return end
        core.msleep(100)
    end
end, 1)
