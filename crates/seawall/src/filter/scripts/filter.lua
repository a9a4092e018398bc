-- The log and the build lease each start with an id of eight bytes.
local log, lease, staging, snapshot = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local step, id, ttl, bytes = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
if step == 'read' then
  -- Touches the snapshot, so that an LRU policy does not evict it as idle.
  redis.call('GETRANGE', snapshot, 0, 0)
  return { redis.call('GETRANGE', log, 0, ARGV[2]), redis.call('GETRANGE', log, ARGV[3], ARGV[4]) }
elseif step == 'acquire' then
  local current = redis.call('GETRANGE', log, 0, 7)
  if #current == 8 and current ~= bytes then return 0 end
  if not redis.call('SET', lease, id, 'NX', 'PX', ttl) then return 0 end
  redis.call('DEL', staging)
elseif redis.call('GETRANGE', lease, 0, 7) ~= id then
  return 0
elseif step == 'publish' then
  redis.call('SET', log, bytes .. redis.call('GETRANGE', lease, 8, -1), 'PX', ttl)
  redis.call('DEL', lease)
  redis.call('RENAME', staging, snapshot)
  redis.call('PEXPIRE', snapshot, ttl)
else
  if bytes ~= '' then redis.call('APPEND', staging, bytes) end
  redis.call('PEXPIRE', lease, ttl)
  redis.call('PEXPIRE', staging, ttl)
end
return 1
