-- A request at the desk: it is read, waits for a slot, and is sent on.
-- HAProxy runs an action again after each yield, and takes one that then returns nothing to have yielded again.
--
-- One that comes round again, from a replica that was not there or from an earlier worker, has `x-rig-route`.

local clock = require("clock")
local keys = require("keys")
local lab = require("lab")
local memory = require("memory")
local messages = require("messages")
local meter = require("meter")
local models = require("models")
local naming = require("naming")
local queue = require("queue")
local replies = require("replies")

local LOOK_MS = 250 -- for a client that has left, while nothing arrives
local ROOM_MS = 1 -- for room in the buffer
local DISCARD_SECONDS = 30
local SILENCE_SECONDS = 50 -- within a request. Less than the lab's `timeout client`, which would blame the wrong thing

local desk = {}

local function id_of(request)
    return request.message.headers and request.message.headers["x-rig-request"]
end

-- The lab counts each request for as long as its client is there. An earlier worker's lab has a table of its own.
local function has_left(request)
    local id = id_of(request)
    local entry = id and core.backends.requests.stktable:lookup(id)
    return entry and entry.conn_cur == 0
end

local function look_again(milliseconds)
    act.wake_time(math.ceil(milliseconds))
    return act.YIELD
end

local function abandon(request)
    memory.release(request)
    return act.ABORT
end

local function refuse(txn, request, refusal)
    memory.release(request)
    meter.note_refusal(id_of(request), type(refusal) == "table" and refusal.name or refusal)
    txn.res:send(replies.whole_refusal(refusal))
    if messages.is_complete(request.message) then return txn:done() end
    request.discards_until = clock.now() + DISCARD_SECONDS -- most clients read nothing before they have sent everything
    return look_again(LOOK_MS)
end

-- From its headers. Returns a refusal, or nothing.
local function admit(txn, request)
    local message, headers = request.message, request.message.headers
    request.is_admitted = true
    request.path = headers["x-rig-path"] or message.path
    request.person = headers["x-rig-person"] or "-"
    if headers["x-rig-replica"] then
        request.path, request.replica, message.query = "/v1/models", lab.replicas[headers["x-rig-replica"]], ""
        return not request.replica and "unknown_model" or nil
    end
    if headers["x-rig-route"] then
        request.model, request.is_repeat = lab.routes[headers["x-rig-route"]], true
        return not request.model and "unknown_model" or nil
    end
    request.key = keys.parse(headers["x-rig-key"])
    request.person = request.key.person
    if message.method ~= lab.paths[request.path].method then return "method_not_allowed" end
    local refusal = keys.refusal(request.key) or memory.reserve(request, message.left)
    if not refusal and headers.expect and message.received == 0 then txn.res:send("HTTP/1.1 100 Continue\r\n\r\n") end
    return refusal
end

-- Returns a refusal, or nothing.
local function take_in(txn, request, bytes)
    local message = request.message
    messages.feed(message, bytes)
    if not message.headers then return nil end
    local refusal = not request.is_admitted and admit(txn, request)
    refusal = refusal or not request.is_repeat and memory.reserve(request, message.received + message.left)
    if refusal or not messages.is_complete(message) then return refusal end

    request.is_whole = true
    if not request.key then return nil end
    request.model, refusal = models.choose(request.key, naming.model(message, table.concat(message.pieces)))
    memory.count_garbage(2 * message.received)
    if not request.model then return refusal end
end

-- It leaves a placeholder, since HAProxy frees an empty buffer, and Lua cannot get a new one to send from.
local function take_bytes(channel, request)
    if channel:get_in_len() == 0 then return "" end
    local bytes = channel:get():sub(request.has_placeholder and 2 or 1)
    channel:append("-")
    request.has_placeholder = true
    memory.count_garbage(2 * #bytes)
    return bytes
end

function desk.read_request(txn)
    local request = txn:get_priv() or { message = messages.new(), person = "-" }
    txn:set_priv(request)
    local bytes = take_bytes(txn.req, request)
    if request.discards_until then
        if has_left(request) or clock.now() > request.discards_until then return txn:done() end
        return look_again(LOOK_MS)
    end
    if bytes ~= "" or not request.last_heard then request.last_heard = clock.now() end
    if has_left(request) then return abandon(request) end
    if clock.now() - request.last_heard > SILENCE_SECONDS then return refuse(txn, request, "timeout") end
    local refusal = take_in(txn, request, bytes)
    if refusal then return refuse(txn, request, refusal) end
    if not request.is_whole then return look_again(LOOK_MS) end
    if request.model then
        txn:set_var("txn.visitor", request.person .. "/" .. request.model.route)
        meter.note_route(id_of(request), request.model.name)
    end
    return act.CONTINUE
end

local function go_to(txn, request, backend)
    txn:set_var("txn.backend", backend)
    txn:set_var("txn.home", request.home or txn.f:sc_get_gpt0(0) or 0)
    return act.CONTINUE
end

function desk.wait_for_slot(txn)
    local request = txn:get_priv()
    if request.replica then return go_to(txn, request, request.replica.id) end -- an inspection needs no slot
    if has_left(request) then
        queue.leave(request)
        return abandon(request)
    end
    if txn.sf:stopping() == "1" then
        queue.leave(request)
        return go_to(txn, request, "next-worker")
    end
    local answer = queue.ask(txn, request)
    if answer.pause then return look_again(1000 * answer.pause) end
    if answer.refusal then return refuse(txn, request, answer.refusal) end
    request.replica = answer.replica
    meter.note_route(id_of(request), request.model.name, answer.replica.host)
    return go_to(txn, request, answer.replica.id)
end

local function head_for(request)
    local replica = request.replica or { prefix = "" }
    return messages.head(request.message, replica.prefix .. request.path, {
        authorization = replica.authorization,
        ["x-rig-path"] = request.path,
        ["x-rig-person"] = request.person,
        ["x-rig-request"] = id_of(request),
        ["x-rig-route"] = request.model and request.model.route or "none",
    })
end

-- `send` is given only what fits: where it has to wait for room, it may garble the rest or never wake up.
function desk.send_request(txn)
    local request = txn:get_priv()
    local pieces = request.message.pieces
    if not request.next_piece then
        txn.req:send(head_for(request))
        request.next_piece = 1
    end
    while pieces[request.next_piece] do
        if has_left(request) then return abandon(request) end
        local piece = pieces[request.next_piece]
        local room = lab.buffer - txn.req:get_in_len() - txn.req:get_out_len()
        local count = txn.req:send(#piece > room and piece:sub(1, room) or piece)
        if count < 0 then break end -- the server has closed, and its answer may say why
        if count == 0 then return look_again(ROOM_MS) end
        if count < #piece then
            pieces[request.next_piece] = piece:sub(count + 1)
            memory.count_garbage(#piece)
            core.yield()
        else
            request.next_piece = request.next_piece + 1
        end
    end
    memory.release(request)
    txn.req:get() -- the placeholder
    return act.CONTINUE
end

return desk
