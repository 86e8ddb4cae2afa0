-- Holds a request until a replica has a free slot for it. People take turns, whatever the size of their bursts.

local clock = require("clock")
local demand = require("demand")
local lab = require("lab")
local replicas = require("replicas")
local reports = require("reports")
local shares = require("shares")
local slots = require("slots")
local usage = require("usage")

local HOME_PATIENCE = 0.25 -- seconds for which a request prefers the replica that has its prompt cached
local LIGHT_EXTRA = 2 -- requests that need no slot, beyond the slots; a server has few threads to spare
local FIRST_PAUSE, LONGEST_PAUSE = 0.004, 0.25
local GONE_AFTER = 1 -- HAProxy may end a request without a word to Lua

local waiting = {} -- a set of tickets
local turn_now = {} -- by line
local arrivals = 0

local queue = {}

local function others_waiting(ticket)
    local found, now = {}, clock.now()
    for other in pairs(waiting) do
        if now > other.due + GONE_AFTER then
            waiting[other] = nil
        elseif other ~= ticket then
            found[#found + 1] = other
        end
    end
    return found
end

-- A person's requests get one turn after another, beginning with the turn that is being served.
local function new_ticket(request)
    local passed = lab.paths[request.path]
    local is_light = passed and not passed.takes_a_slot
    arrivals = arrivals + 1
    local ticket = {
        person = request.person,
        model = request.model.name,
        line = is_light and request.model.route .. " light" or request.model.route,
        extra = is_light and LIGHT_EXTRA or 0,
        number = arrivals,
        arrived = clock.now(),
        has_a_place = request.is_repeat,
    }
    local turn = turn_now[ticket.line] or 0
    for _, other in ipairs(others_waiting(ticket)) do
        if other.line == ticket.line and other.person == ticket.person then turn = math.max(turn, other.turn) end
    end
    ticket.turn = turn + 1
    return ticket
end

local function count_ahead(ticket)
    local ahead = 0
    for _, other in ipairs(others_waiting(ticket)) do
        local is_earlier = other.turn < ticket.turn or (other.turn == ticket.turn and other.number < ticket.number)
        if other.line == ticket.line and is_earlier then ahead = ahead + 1 end
    end
    return ahead
end

local function is_place_free(ticket)
    local others, mine = others_waiting(ticket), 0
    for _, other in ipairs(others) do
        if other.person == ticket.person then mine = mine + 1 end
    end
    return shares.has_room(mine, #others, lab.max_waiting)
end

-- The slots of each replica that serves; 0 where they are not known.
local function serving_slots(model)
    local found = {}
    for _, replica in ipairs(model.replicas) do
        if replicas.state(replica) == "serving" then
            table.insert(found, { replica = replica, slots = replicas.figures(replica).slots })
        end
    end
    return found
end

local function count_free(txn, offered, ticket)
    for _, offer in ipairs(offered) do
        offer.taken = slots.taken(txn, offer.replica)
        offer.free = offer.slots == 0 and math.huge or math.max(0, offer.slots + ticket.extra - offer.taken)
    end
end

local function choose(offered, home, ticket, ahead)
    local free, emptiest, at_home = 0, nil, nil
    for _, offer in ipairs(offered) do
        free = free + offer.free
        if offer.free > 0 and offer.replica.number == home then at_home = offer end
        if offer.free > 0 and (not emptiest or offer.taken < emptiest.taken) then emptiest = offer end
    end
    if free <= ahead then return nil end
    if at_home then return at_home.replica end
    if home ~= 0 and clock.now() - ticket.arrived < HOME_PATIENCE then return nil end
    return emptiest.replica
end

-- Such a request neither loads a model nor keeps it loaded.
local function only_looks(request)
    return request.message.method == "GET"
end

local function is_changing(model)
    for _, replica in ipairs(model.replicas) do
        if reports.state(replica) == "changing" then return true end
    end
    return false
end

-- Where no replica serves, none is to load and none is being changed.
-- A request does not begin to wait for one that has been down for longer than `wait`.
local function why_not_to_wait(request)
    local all_stopped, may_return, from_a_host = true, request.ticket ~= nil, nil
    for _, replica in ipairs(request.model.replicas) do
        local state = replicas.state(replica)
        if state == "paused" or state == "unable" then
            from_a_host = from_a_host or reports.refusal(replica)
        elseif state == "idle" or state == "waking" then
            if only_looks(request) then return "not_loaded" end
            all_stopped, may_return = false, true -- its host's watchdog may just be starting again
        elseif state ~= "stopped" then
            all_stopped = false
            local check = replicas.check(replica)
            local is_long_gone = not check.passes and check.seconds > lab.wait
            may_return = may_return or not is_long_gone
        end
    end
    if all_stopped then return from_a_host or "stopped" end
    if not may_return or clock.now() - request.last_hope > lab.wait then return from_a_host or "down" end
end

-- By the name of their model.
function queue.count_waiting()
    local counts = {}
    for _, ticket in ipairs(others_waiting(nil)) do counts[ticket.model] = (counts[ticket.model] or 0) + 1 end
    return counts
end

function queue.leave(request)
    if request.ticket then waiting[request.ticket] = nil end
end

-- Returns a `replica`, or a `refusal`, or a `pause` after which to ask again.
-- The request's `home` is the number of the replica that its person used last, or 0.
function queue.ask(txn, request)
    local offered = serving_slots(request.model)
    local to_load = #offered == 0 and not only_looks(request) and demand.choose(txn, request.model)
    local has_hope = #offered > 0 or to_load or is_changing(request.model)
    if has_hope or not request.last_hope then request.last_hope = clock.now() end
    local refusal = not has_hope and why_not_to_wait(request)
    if refusal then
        queue.leave(request)
        return { refusal = refusal }
    end

    -- HAProxy 3.2 may run other requests while it reads a replica's state, but not from here on.
    request.ticket = request.ticket or new_ticket(request)
    request.home = txn.f:sc_get_gpt0(0) or 0
    local ticket = request.ticket
    local ahead = count_ahead(ticket)
    count_free(txn, offered, ticket)
    waiting[ticket] = nil

    local replica = choose(offered, request.home, ticket, ahead)
    if replica then
        turn_now[ticket.line] = math.max(turn_now[ticket.line] or 0, ticket.turn)
        if ticket.extra == 0 then request.home = replica.number end
        if not only_looks(request) then usage.note_work(replica) end
        return { replica = replica }
    end

    ticket.has_a_place = ticket.has_a_place or is_place_free(ticket)
    if not ticket.has_a_place then return { refusal = "too_many_waiting" } end

    if to_load then usage.note_waiting(to_load) end
    local pause = math.min(FIRST_PAUSE * (ahead + 1), LONGEST_PAUSE)
    ticket.due = clock.now() + pause
    waiting[ticket] = true
    return { pause = pause }
end

return queue
