// Functions whose names are easily got wrong: initialisers, debugged ones and resumed ones.
import inspector from 'inspector';
import vm from 'vm';

function spin() {
    for (const end = Date.now() + 80; Date.now() < end;);
    return 1;
}

class Shop {
    stock = spin();
    static opened = spin();
}

const session = new inspector.Session();
session.connect();
session.post('Debugger.enable');
for (const name of ['first', 'second']) {
    const made = vm.runInThisContext(`(function ${name}(work) { if (work()) return;\n never(); })`, `${name}.js`);
    session.post('Debugger.setBreakpointByUrl', {url: `${name}.js`, lineNumber: 1});
    made(spin);
}

async function resumed() {
    await new Shop();
    return spin();
}

resumed();
