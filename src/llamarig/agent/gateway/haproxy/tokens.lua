-- The server's own counts, from the two ends of its answer. Within a JSON string every quote is escaped, so the text
-- of an answer cannot pass for them.

local tokens = {}

local function last_object(text, name)
    local found
    for object in text:gmatch('"' .. name .. '"%s*:%s*(%b{})') do found = object end
    return found
end

local function number(object, name)
    return tonumber((object or ""):match('"' .. name .. '"%s*:%s*([%d.eE+-]+)') or "")
end

-- Its input leaves out what was cached. A stream has that in its first event, and the output in `message_delta`.
local function of_messages(head, tail, is_stream)
    if is_stream and not tail:find('"message_delta"', 1, true) then return nil end
    local last = last_object(tail, "usage")
    local input = number(last, "input_tokens") and last or head:match('"usage"%s*:%s*(%b{})')
    local fresh, cached = number(input, "input_tokens"), number(input, "cache_read_input_tokens") or 0
    if not fresh then return nil end
    local prompt = fresh + cached + (number(input, "cache_creation_input_tokens") or 0)
    return { prompt = prompt, cached = cached, completion = number(last, "output_tokens") or 0 }
end

-- Embeddings and rankings have theirs before their data.
local function of_usage(head, tail, timings)
    local usage = last_object(tail, "usage") or last_object(head, "usage")
    local prompt = number(usage, "prompt_tokens") or number(usage, "input_tokens")
    if not prompt then return nil end
    return {
        prompt = prompt,
        cached = number(usage, "cached_tokens") or number(timings, "cache_n") or 0,
        completion = number(usage, "completion_tokens") or number(usage, "output_tokens") or 0,
    }
end

-- llama-server sends these even to a client that asked for no usage.
local function of_timings(timings)
    local fresh, cached = number(timings, "prompt_n"), math.max(0, number(timings, "cache_n") or 0)
    return fresh and { prompt = fresh + cached, cached = cached, completion = number(timings, "predicted_n") or 0 }
end

-- Returns `prompt`, `cached` and `completion`, and the `seconds` for the last where it says; or nil.
function tokens.read(path, head, tail, is_stream)
    local timings = last_object(tail, "timings")
    local counts
    if path == "/v1/messages" then
        counts = of_messages(head, tail, is_stream)
    else
        counts = of_usage(head, tail, timings) or of_timings(timings)
    end
    local milliseconds = number(timings, "predicted_ms")
    if counts and milliseconds then counts.seconds = milliseconds / 1000 end
    return counts
end

return tokens
