-- Writes only if the key still holds the expected bytes at an offset.
local key, offset, expected = KEYS[1], tonumber(ARGV[1]), ARGV[2]
local bytes, keep_payload, ttl = ARGV[3], ARGV[4] == '1', tonumber(ARGV[5])
if redis.call('GETRANGE', key, offset, offset + #expected - 1) ~= expected then return 0 end
if bytes == '' then
  redis.call('DEL', key)
elseif keep_payload then
  redis.call('SETRANGE', key, 0, bytes)
  local remaining = redis.call('PTTL', key)
  if remaining >= 0 and remaining < ttl then redis.call('PEXPIRE', key, ARGV[5]) end
elseif ttl > 0 then
  redis.call('SET', key, bytes, 'PX', ARGV[5])
else
  redis.call('SET', key, bytes)
end
return 1
