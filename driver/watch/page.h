#pragma once

#include <string>

#include "driver/watch/journal.h"

namespace podring::watch {

// What the page's script draws. It is no stable format.
std::string StateJson(const JobView& view);

// The job's page, which needs no other file. Until the job has ended, it asks for state.json
// beside it every second.
std::string PageHtml(const JobView& view);

}  // namespace podring::watch
