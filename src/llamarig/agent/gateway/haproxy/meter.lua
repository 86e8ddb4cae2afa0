-- Follows a request from its headers to its line in the log. Only numbers are kept of its answer.

local clock = require("clock")
local lab = require("lab")
local spool = require("spool")
local tokens = require("tokens")

local KEPT = 4096 -- bytes, of each end of an answer
local LEFT, CUT = 499, 502 -- the statuses for an answer that its client did not wait for, or its server did not finish

local requests = {} -- by ID. The desk of the next worker does not find this one's
local cuts_explained = 0
local worker -- its PID

local meter = {}

-- It must return nothing: after an action that returned a value, HAProxy leaves the filter out without a word.
function meter.begin(txn)
    local id, path = txn.sf:unique_id(), txn.sf:path()
    requests[id] = { path = path, head = "", tail = "" }
    if lab.paths[path].takes_a_slot then
        worker = worker or core.get_info().Pid
        spool.write("begin", id, txn:get_var("txn.person"), txn.sf:src(), path, worker)
    end
end

-- From the desk: once the model is known, and again with the host that has a slot.
function meter.note_route(id, model, host)
    if not id then return end
    spool.write("route", id, model, host or "")
    if requests[id] then requests[id].route = host and ("%s on %s"):format(model, host) or model end
end

function meter.note_refusal(id, name)
    if requests[id] then requests[id].refusal = name end
end

-- HAProxy has filters from 2.5.
meter.Filter = { id = "meter", flags = filter and filter.FLT_CFG_FL_HTX }
meter.Filter.__index = meter.Filter

function meter.Filter.new()
    return setmetatable({}, meter.Filter)
end

function meter.Filter:http_headers(txn, message)
    self.request = message:is_resp() and requests[txn.sf:unique_id()]
    if not self.request then return end
    self.request.is_watched = true
    self.request.is_stream = txn.sf:res_fhdr("content-type"):find("event-stream", 1, true)
    filter.register_data_filter(self, message.channel)
end

function meter.Filter:http_payload(_, message)
    local request, piece = self.request, message:body() or ""
    if piece == "" then return end
    if #request.head < KEPT then request.head = request.head .. piece:sub(1, KEPT) end
    request.tail = (request.tail .. piece):sub(-KEPT)
    request.latest = clock.now()
    if request.is_stream and not request.first and piece:find("data:", 1, true) then request.first = request.latest end
end

function meter.Filter:http_end(_, message)
    if self.request and message:is_resp() then self.request.is_whole = true end
end

-- Before 2.9 Lua cannot ask which side broke off a request, but HAProxy counts how often it was the server.
local function was_cut_by_its_server()
    if core.backends["to-desk"]:get_stats().srv_abrt <= cuts_explained then return false end
    cuts_explained = cuts_explained + 1
    return true
end

local function reports_an_error(stream)
    return stream:find('\ndata: ?{"error"') or stream:find("\nevent: ?error")
end

local function status_of(txn, request, counts)
    local status = txn:get_var("txn.status")
    local is_own_400 = status == 400 and not txn:get_var("txn.is_answered") -- for a client that has closed
    if not status or is_own_400 then return LEFT end
    if not request.is_whole and was_cut_by_its_server() then return CUT end
    if request.is_stream and reports_an_error(request.tail) then return 500 end
    if request.is_watched and not (request.is_whole or counts) then return LEFT end
    return status
end

-- When the first token came, and how many came in a second.
local function pace(request, counts)
    if counts.completion == 0 then return nil end
    if counts.seconds and counts.seconds > 0 then
        return request.latest - counts.seconds, counts.completion / counts.seconds
    end
    local seconds = request.first and request.latest - request.first or 0
    return request.first, seconds > 0 and (counts.completion - 1) / seconds or nil
end

local function in_words(request, status, counts)
    local parts = { status == LEFT and "499, the client left" or status }
    parts[#parts + 1] = request.refusal
    parts[#parts + 1] = request.route
    parts[#parts + 1] = counts and ("%s tokens in and %s out"):format(counts.prompt, counts.completion)
    return table.concat(parts, ", ")
end

-- It is called for the log, since only that is written however a request ends. Returns the end of the log's line.
function meter.finish(txn)
    local id = txn.sf:unique_id()
    local request = requests[id]
    if not request then return txn:get_var("txn.status") end
    requests[id] = nil
    local counts = tokens.read(request.path, request.head, request.tail, request.is_stream)
    local status = status_of(txn, request, counts)
    if counts then
        local first, speed = pace(request, counts)
        spool.write("end", id, status, counts.prompt, counts.cached, counts.completion, first or "", speed or "")
    else
        spool.write("end", id, status, "", "", "", "", "")
    end
    return in_words(request, status, counts)
end

return meter
