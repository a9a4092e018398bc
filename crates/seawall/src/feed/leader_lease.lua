-- Acquires, renews or (with a ttl of 0) releases a feed's lease, and stores the leader's progress.
local lease, checkpoint, watermark = KEYS[1], KEYS[2], KEYS[3]
local token, ttl = ARGV[1], ARGV[2]
local holder = redis.call('GET', lease)
if holder and holder ~= token then return {0, false} end
if ttl == '0' then
  redis.call('DEL', lease)
  return {0, false}
end
redis.call('SET', lease, token, 'PX', ttl)
if ARGV[3] ~= '' then redis.call('SET', checkpoint, ARGV[3]) end
if ARGV[4] ~= '' then redis.call('SET', watermark, ARGV[4], 'PX', 86400000) end
return {1, redis.call('GET', checkpoint)}
