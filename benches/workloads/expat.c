/* Parses a made-up document, a piece at a time. */

#include <string.h>

#include "common.h"
#include "expat.h"

struct tally {
    uint64_t elements, hash;
};

static void on_start(void *data, const char *name, const char **attributes) {
    struct tally *tally = data;
    tally->elements++;
    tally->hash = mix(tally->hash, strlen(name));
    for (; *attributes; attributes++)
        tally->hash = mix(tally->hash, strlen(*attributes));
}

static void on_end(void *data, const char *name) {
    struct tally *tally = data;
    tally->hash = mix(tally->hash, (unsigned char)name[0]);
}

static void on_text(void *data, const char *text, int length) {
    struct tally *tally = data;
    for (int at = 0; at < length; at++)
        tally->hash = mix(tally->hash, (unsigned char)text[at]);
}

static void feed(XML_Parser parser, const char *text, int is_last) {
    require(XML_Parse(parser, text, strlen(text), is_last) == XML_STATUS_OK, "parse");
}

int main(int argc, char **argv) {
    static const char *const pieces[] = {
        "<node kind='heap' size='16'>a &who; folds</node>", "<g:edge from='1' to='2'/>",
        "<!-- a note --><field><![CDATA[1 < 2]]></field>", "<call>&#x3bb; &amp; <?pass on?></call>\n"};
    struct tally tally = {0, 0};
    uint32_t seed = 1;
    for (int round = scale_of(argc, argv, 200); round > 0; round--) {
        XML_Parser parser = XML_ParserCreateNS(NULL, '|');
        XML_SetHashSalt(parser, 1);
        XML_SetUserData(parser, &tally);
        XML_SetElementHandler(parser, on_start, on_end);
        XML_SetCharacterDataHandler(parser, on_text);
        feed(parser, "<!DOCTYPE graph [<!ENTITY who 'record'><!ATTLIST node id CDATA 'none'>]>", 0);
        feed(parser, "<graph xmlns:g='urn:graph'>", 0);
        for (int piece = 0; piece < 5000; piece++)
            feed(parser, pieces[next_random(&seed) % 4], 0);
        feed(parser, "</graph>", 1);
        XML_ParserFree(parser);
    }
    printf("elements %lu\nhash %016lx\n", tally.elements, tally.hash);
    return 0;
}
