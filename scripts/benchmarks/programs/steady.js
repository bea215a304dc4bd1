// Does the work of the module that its argument names, and takes orders on its input: a number of
// seconds to work for, `profile` to start the sampler of `--cpu-prof` at 1 ms, or `save`.
'use strict';
const work = require(process.argv[2]);
const session = new (require('inspector').Session)();

session.connect();
require('readline').createInterface({input: process.stdin}).on('line', line => {
    let calls = 0;
    if (line === 'profile') {
        session.post('Profiler.enable');
        session.post('Profiler.start');
    } else if (line === 'save') {
        session.post('Profiler.stop', (error, {profile}) => {
            require('fs').writeFileSync('peer.json', JSON.stringify(profile));
        });
    } else {
        for (const end = Date.now() + 1000 * line; Date.now() < end; calls++) work(calls);
    }
    console.log(calls);
});
console.log(process.pid);
