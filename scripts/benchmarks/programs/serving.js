// An HTTP server on the loopback address, at the port that PORT gives.
'use strict';
const crypto = require('crypto');

function row(index) {
    return {index, name: `row ${index}`.replace(/\d+/, digits => digits.padStart(6, '0'))};
}

require('http').createServer((request, response) => {
    const rows = Array.from({length: 100}, (unused, index) => row(index * 7 % 100));
    const body = JSON.stringify(rows.sort((one, other) => one.name.localeCompare(other.name)));
    response.setHeader('ETag', crypto.createHash('sha1').update(body).digest('hex'));
    response.end(body);
}).listen(Number(process.env.PORT), '127.0.0.1');

module.exports = () => {};
