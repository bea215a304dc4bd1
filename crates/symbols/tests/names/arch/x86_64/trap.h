// An instruction by which the tests find a place.
#pragma once

#define TRAP "ud2"
