#pragma once

#include "lockstep/parity/check.hpp"
#include "lockstep/parity/command_line.hpp"
#include "lockstep/parity/op_check.hpp"
#include "lockstep/parity/scripts.hpp"
