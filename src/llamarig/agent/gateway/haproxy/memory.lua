-- Keeps the bodies of all requests within the memory that they may take together.

local lab = require("lab")
local shares = require("shares")

local WORTH_COLLECTING = 16 * 1024 * 1024

-- Bytes, by request. HAProxy may end one without a word to Lua, so it counts until it is released or collected.
local reserved = setmetatable({}, { __mode = "k" })
local garbage = 0 -- bytes, since the last collection

local memory = {}

local function has_room(request, size)
    local mine, everyones = 0, 0
    for other, its_size in pairs(reserved) do
        if other ~= request then
            everyones = everyones + its_size
            if other.person == request.person then mine = mine + its_size end
        end
    end
    return everyones + size <= lab.body_memory and shares.has_room(mine, everyones, lab.body_memory)
end

-- Returns a refusal, or nothing.
function memory.reserve(request, size)
    if size > lab.max_body then return "request_too_large" end
    if size <= (reserved[request] or 0) then return nil end
    if not has_room(request, size) then
        collectgarbage()
        if not has_room(request, size) then return "too_many_bodies" end
    end
    reserved[request] = size
end

-- Lua would let as much garbage pile up as it has in use.
function memory.count_garbage(size)
    garbage = garbage + size
    if garbage > WORTH_COLLECTING then
        garbage = 0
        collectgarbage()
    end
end

function memory.release(request)
    local size = reserved[request] or 0
    reserved[request], request.message.pieces = nil, nil
    memory.count_garbage(size)
end

return memory
