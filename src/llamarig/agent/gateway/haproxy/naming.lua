-- Finds the model that a request names.

local QUOTE, BACKSLASH = 34, 92
local DEPTH_CHANGE = { [("{"):byte()] = 1, [("["):byte()] = 1, [("}"):byte()] = -1, [("]"):byte()] = -1 }
local MAX_NAME = 1024

local byte, find = string.byte, string.find

local naming = {}

local function end_of_string(text, at)
    repeat
        at = find(text, '"', at + 1, true)
        if not at then return nil end
        local before = at - 1
        while byte(text, before) == BACKSLASH do before = before - 1 end
    until (at - before) % 2 == 1
    return at
end

local function from_hex(digits)
    return utf8.char(tonumber(digits, 16))
end

-- The top-level `model`, wherever it stands and at any depth of nesting around it.
local function in_json(text)
    local depth = 0
    local at = find(text, '[%[%]{}"]')
    while at do
        local mark = byte(text, at)
        if mark == QUOTE then
            local name = depth == 1 and text:match('^"model"%s*:%s*"([^"]*)"', at)
            if name then return (name:sub(1, MAX_NAME):gsub("\\u(%x%x%x%x)", from_hex):gsub("\\/", "/")) end
            at = end_of_string(text, at)
        else
            depth = depth + DEPTH_CHANGE[mark]
        end
        at = at and find(text, '[%[%]{}"]', at + 1)
    end
end

local function in_form(text, boundary)
    local delimiter = "\r\n--" .. boundary
    local _, part = find(text, "--" .. boundary, 1, true)
    while part do
        local head_end, value_before = find(text, "\r\n\r\n", part, true)
        if not head_end then return nil end
        local value_end, next_part = find(text, delimiter, value_before - 1, true)
        if value_end and find(text:sub(part, head_end), ';%s*name="?model[";\r]') then
            return text:sub(value_before + 1, math.min(value_end - 1, value_before + MAX_NAME))
        end
        part = next_part
    end
end

function naming.in_url(text)
    return (text:gsub("%%(%x%x)", from_hex))
end

-- Nil where it names none.
function naming.model(message, text)
    local boundary = (message.headers["content-type"] or ""):match('^[Mm]ultipart/.-[Bb]oundary="?([^";]+)')
    local name
    if boundary then name = in_form(text, boundary) else name = in_json(text) end
    name = name or naming.in_url(message.query:match("[?&]model=([^&]*)") or "")
    if name ~= "" then return name end
end

return naming
