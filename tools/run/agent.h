/* `weft run --agent`: what ssh starts on each host. */
#ifndef TOOLS_RUN_AGENT_H
#define TOOLS_RUN_AGENT_H

/* Takes orders on standard input, answers on standard output, and returns its exit status. */
int be_agent(void);

#endif
