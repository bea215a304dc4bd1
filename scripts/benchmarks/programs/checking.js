// What tsc does with the viewer's source.
'use strict';
const ts = require('/usr/share/nodejs/typescript');
const folder = `${__dirname}/../../../crates/profile/viewer`;
const {config} = ts.readConfigFile(`${folder}/tsconfig.json`, ts.sys.readFile);
const {fileNames, options} = ts.parseJsonConfigFileContent(config, ts.sys, folder);

module.exports = () => ts.getPreEmitDiagnostics(ts.createProgram(fileNames, options));
