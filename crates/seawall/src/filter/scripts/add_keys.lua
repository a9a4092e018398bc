-- Appends hashes to the log and the build lease, if they exist. The log skips the hashes that its
-- filter is known to contain. A key that cannot take the hashes is incomplete, so it is deleted.
local all, known_id, new = ARGV[1], ARGV[2], ARGV[3]
for _, key in ipairs(KEYS) do
  local id = redis.call('GETRANGE', key, 0, 7)
  local hashes = id == known_id and new or all
  if id ~= '' and hashes ~= '' then
    local size = redis.pcall('APPEND', key, hashes)
    if type(size) == 'table' or size > 2 ^ 27 then redis.call('DEL', key) end
  end
end
