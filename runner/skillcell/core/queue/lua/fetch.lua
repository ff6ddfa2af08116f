#!lua flags=allow-oom
local id, watcher = unpack(ARGV)
local key = 'sc:call:' .. id
local record = redis.call('HMGET', key, 'state', 'job', 'envelope', 'attempts', 'watchers', 'held')
local watchers = record[5] or ''
if watcher ~= '' and record[1] and record[1] ~= 'done' and not string.find(watchers, watcher, 1, true) then
  redis.call('HSET', key, 'watchers', watchers .. ' ' .. watcher)
end
return {record[6] and 'held' or record[1], record[2], record[3], record[4]}
