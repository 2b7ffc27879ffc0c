-- A consumer moves items to a list of its own, and trims that once they are safe.
local list, holders = KEYS[1], KEYS[2]
local prefix, name, session, task = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local held, count = prefix .. name, tonumber(ARGV[5])

-- A full Redis refuses only a script's first write, and never this one. So it can be drained.
redis.call('LTRIM', held, 0, -1)

-- Trimming goes by count, so a request from an earlier connection must not get through.
local known = redis.call('HGET', holders, name)
if task ~= 'join' and (not known or known:match('^%S+') ~= session) then
  return redis.error_reply('ERR the items that this consumer held were taken over or deleted')
end
local now = tonumber(redis.call('TIME')[1])
redis.call('HSET', holders, name, session .. ' ' .. now)

if task ~= 'take' then
  redis.call('LTRIM', held, count, -1)
  return {redis.call('LLEN', list), {}}
end

local given, pop, patience = tonumber(ARGV[6]), ARGV[7], tonumber(ARGV[8])
local all = patience > 0 and redis.call('HGETALL', holders) or {}
for i = 1, #all, 2 do
  if now - tonumber(all[i + 1]:match('%d+$')) > patience then
    while redis.call('LMOVE', prefix .. all[i], held, 'LEFT', 'RIGHT') do end
    redis.call('HDEL', holders, all[i])
  end
end

-- In small steps, since the size of the items is known only once they are read.
local items, bytes = {}, 0
while #items < count and bytes < 2 * 1024 * 1024 do
  local start, step = given + #items, math.min(32, count - #items)
  local some = redis.call('LRANGE', held, start, start + step - 1)
  if #some == 0 then
    some = redis.call(pop, list, step)
    if not some then break end
    redis.call('RPUSH', held, unpack(some))
  end
  for _, item in ipairs(some) do
    items[#items + 1], bytes = item, bytes + #item
  end
end
return {redis.call('LLEN', list), items}
