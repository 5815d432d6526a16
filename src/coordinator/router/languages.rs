//! The grammar of an order in each language. Patterns see normalized text without quotations.

use std::sync::LazyLock;

use regex::Regex;

use super::{COORDINATION, DELIVERABLES, PARALLEL, SEQUENCE};
use super::{is_han, is_hangul, is_kana, is_latin, pattern};

pub(super) struct Language {
    /// A sentence that asks about something, and so orders nothing…
    pub talk: Regex,
    /// …unless it is a polite order, or comes with one.
    pub request: Regex,
    /// Words before a colon which show that data follows it.
    pub material: Regex,
    /// Words that only look like work: what one product does or is about, and trivial steps.
    aside: Regex,
    parallel: Regex,
    coordination: Regex,
    sequence: Regex,
    deliverables: Regex,
    /// One action. Two are a sequence, with or without a word that says so.
    step: Regex,
}

impl Language {
    pub fn judge(&self, orders: &str) -> Option<&'static str> {
        let text = self.aside.replace_all(orders, "_");
        [
            (&self.parallel, PARALLEL),
            (&self.coordination, COORDINATION),
            (&self.sequence, SEQUENCE),
            (&self.deliverables, DELIVERABLES),
        ]
        .into_iter()
        .find_map(|(rule, reason)| rule.is_match(&text).then_some(reason))
        .or_else(|| self.step.find_iter(&text).nth(1).map(|_| SEQUENCE))
    }
}

pub(super) fn used_by(text: &str) -> Vec<&'static Language> {
    let has = |script: fn(char) -> bool| text.chars().any(script);
    [
        (has(|c| is_latin(c) && c.is_alphabetic()), &ENGLISH),
        (has(is_han) && !has(is_kana), &CHINESE),
        (has(is_kana), &JAPANESE),
        (has(is_hangul), &KOREAN),
    ]
    .into_iter()
    .filter(|(used, _)| *used)
    .map(|(_, language)| &**language)
    .collect()
}

static ENGLISH: LazyLock<Language> = LazyLock::new(|| {
    let verb = "(add|analy[sz]e|audit|benchmark|build|check|clean|collect|compare|compile|create
        |deploy|design|document|download|draft|email|evaluate|export|extract|fetch|find|fix|gather
        |generate|identify|implement|import|install|investigate|merge|migrate|notify|plan|prepare
        |produce|propose|publish|rank|recommend|refactor|research|review|run|scan|scrape|send|set
        |summari[sz]e|test|train|translate|update|upload|validate|verify|write)";
    let clause = r"(^|[,.;:?!\n]|\band\b)\s?((please|also|and|(can|could|would)\syou)\s)*";
    let people = "(agent|analyst|reviewer|researcher|writer|editor|expert|engineer|worker|team)";
    Language {
        talk: pattern(
            r"^(please\s)?(what|why|how|which|who|where|is|are|does|did|should|can|could|would
            |(do|when\s(do|does|did|is|was|will|should))\s(i|you|we)|explain|describe|define
            |(tell|remind|show)\sme)\b|^(do|when|will|was)\b.*\?$|\b(why|how|what|which)\b.*\?$
            |\bwhy$",
        ),
        request: pattern(&format!(
            r"^(can|could|would|will)\syou\s(please\s)?(first|{verb}|[a-z]+\s(the|our|all))\b
            |,\s(and\s)?then\s{verb}\s"
        )),
        material: pattern(
            r"\b(translate|proofread|rewrite|rephrase|summari[sz]e|sort|pick|choose|reply|convert
            |correct|add|sum|rank|format)\b|\b(fix|check|review)\sthis\b",
        ),
        aside: pattern(&format!(
            r"\b(function|script|query|regex|command|program|class|snippet|one-liner|macro)
            \s(that|to|which|for)\b[^,.;]*|\b(about|on\show|how\sto|saying|explaining)\b[^,.;]*
            |{clause}(i|we're|it|is|read|keep|use|make\sit|tell|in|on|for|with|to|of|at|as|from|by
            |but|or|not|if|here's|just|only|like|using|including)\b"
        )),
        parallel: pattern(
            r"\b(in\sparallel|concurrently|simultaneously|at\sthe\ssame\stime|meanwhile
            |independently|while\s(someone|another|you))\b",
        ),
        coordination: pattern(&format!(
            r"\b(coordinate|collaborate|delegate|(work|team)\s(together|up)|hand\s(it\s)?off
            |each\sother|(split|divide)\s.*\s(among|between)
            |(have|let|get|assign|ask)\s([a-z]+\s){{0,2}}{people}s?)\b"
        )),
        sequence: pattern(
            r"\w.*\b(then|afterwards?|after\sthat|followed\sby)\s\w|\bstep\s?(2|two)\b
            |^(after|once|when)\b.*,|\bfirst\b.*\b(second|next|finally|last|lastly)\b
            |\b(before|after)\s[a-z]+ing\s(the|it|them)\b",
        ),
        deliverables: pattern(&format!(
            r"\b(write|create|draft|prepare|produce|make|build|need|want)\s(me\s)?an?\s[^.]*
            (\sand|\splus|\sas\swell\sas)\san?\s|\b(two|three|four|five|[2-9])\s(separate|distinct)
            |\b(handle|do|take\scare\sof|{verb})\s(the\s)?([a-z]+,\s){{2}}[^.]*\band\b"
        )),
        // Any word that opens a clause and takes an object is taken for a verb.
        step: pattern(&format!(
            r"{clause}({verb}\s[^\s,]+|[a-z]+\s((up|out)\s)?(the|an?|it|them|our|their|all)\b)"
        )),
    }
});

static CHINESE: LazyLock<Language> = LazyLock::new(|| {
    let verb = "([调調][研查]|分析|整理|[收搜蒐采][集]|[写寫]|起草|[设設][计計]|[开開][发發]|[实實][现現]
        |[测測][试試]|部署|修[复復好改]|[检檢排][查]|[审審][核查]|[评評][估审]|[统統][计計]|[汇彙][总總]
        |提[取出交炼]|生成|[制製][作定]|[输輸导][出]|更新|[备備]份|清[洗理]|[归歸分][类類组]|[发發][布给送]
        |翻[译譯]|定位|找出|[补補][上充]|[对比][比较]|[迁遷]移|[优優]化|重[构構]|[验驗][证證]|[训訓][练練]
        |下[载載]|抓取|安[装裝]|搭建|[创創]建|通知|[筛篩][选選]|做|[画畫])";
    let product =
        "([报報]告|方案|文[档檔案]|[计計][划劃]|表|稿|[脚腳]本|清[单單]|大[纲綱]|手[册冊])";
    Language {
        talk: pattern(
            r"\?$|[吗嗎呢][.]?$|什[么麼]|怎[么麼样樣]|如何|[为為]何|哪|啥|是否|多[少久]|[区區][别別]
            |^[^,]{0,4}(解[释釋]|介[绍紹]|[说說]明|[讲講])",
        ),
        request: pattern(
            r"^(你?(能不能|能否|可以|能[帮幫])|[请請][^问問解介说]|麻[烦煩]|[帮幫]我|首?先.*,)",
        ),
        material: pattern(r"翻[译譯]|[润潤]色|校[对對]|改|回|[总總][结結]|排序|[选選挑]|句|段"),
        aside: pattern(
            r"([关關][于於]|一[个個])[^,.]*的(函[数數]|[脚腳]本|程序|例子|[诗詩]|口[号號])
            |[关關][于於][^,.]*的|[个個](函[数數]|[脚腳]本|正[则則])[^,.]*|[优優]先|先生|合[并併]",
        ),
        parallel: pattern(r"[并並]行|同[时時]|分[别別头頭]|各自|一[边邊].*一[边邊]"),
        coordination: pattern(
            r"[协協][调調作同]|合作|分工|分[给給]|互相|共同|另一[个個位名]人|[联聯]合
            |([让讓请請找派]|安排|[组組][织織])[两兩三四五几幾多2-9][个個位名]",
        ),
        sequence: pattern(&format!(
            r"先.+(再|然[后後]|接[着著]|最[后後])|.(然[后後]|接[着著]|其次|[随隨][后後]|之[后後])
            |第[二2]步|依次|(完|完成|通[过過]|[结結]束|好)[后後]|[后後],?再?{verb}|,(另外)?再"
        )),
        deliverables: pattern(&format!(
            r"{product}(,|和|以?及|[与與])[^,.]*{product}|[两兩三四五2-9][份套]
            |一[份套篇].*(,|和|及)一[份套篇个個]|(,[^,.]+){{2}}(都|全部)"
        )),
        step: pattern(&format!(r"{verb}[^,.;\n并並]+")),
    }
});

static JAPANESE: LazyLock<Language> = LazyLock::new(|| {
    let product = "(書|案|表|資料|レポート|リスト|台本|記事|スライド|計画|分析)";
    Language {
        talk: pattern(
            r"(\?|(す|の|だろう|でしょう)か|教えて|[説解][明説]して|知りたい|とは)(ください)?\.?$",
        ),
        request: pattern(r"(もらえ|くれ|いただけ|頂け|お願いでき)[^,]*$"),
        material: pattern(r"訳|校正|添削|直して|要約|並べ|選んで|返信|文を"),
        aside: pattern(
            r"[^,.]*(する|[うくすむる])(関数|スクリプト|コード|クエリ|方法|例)|[^,.]*(について|に関する)の?
            |[にと](対|関)?して[のは]|[はで]として|として|[てで](い[るなたま]|お[いく]|み[てる]|ある)
            |読んで|使って|見て|初めて|全て|すべて",
        ),
        parallel: pattern(
            r"並[列行](で|して|に)|同時[に進]|それぞれ|別々に|各自|つつ|ながら|その間",
        ),
        coordination: pattern(
            r"(連携|協力|分担|手分け|協調)(し|させ)|共同で|互いに|同士で|別の人|担当に|[2-9二三四五]人[でに]",
        ),
        sequence: pattern(
            r"(まず|最初に|先に).*[てでし,].*(次に|最後に)|それから|その(後|あと)|[てで]から
            |[ただ](後|あと|上で|うえで)|(終わ|通|済|でき|完了し)[っん]?[ただ]ら|(ステップ|手順)2|順番に",
        ),
        deliverables: pattern(&format!(
            r"{product}(と|,|および|及び)[^.]*{product}[^.]*を|[2-9二三四五]種類の
            |(,[^,.]+){{2}}まで|あわせて|併せて"
        )),
        // The te-form, or a bare stem that hands on to the next clause.
        step: pattern(
            r"[しっいきえけせべめげれり]て|んで|せよ|を[^,.]*?([しきぎちみびりいえけせべめげ],|る\.)
            |を[一-鿿ァ-ー]{2,}(,|し[一-鿿ァ-ー])",
        ),
    }
});

static KOREAN: LazyLock<Language> = LazyLock::new(|| {
    let product = "(서|안|표|자료|목록|대본|문구|계획|슬라이드)";
    Language {
        talk: pattern(r"(\?|뭐야|나요|까요?|궁금해요?|(알려|설명해)\s?(줘|주세요))\.?$"),
        request: pattern(r"(줄\s?수|줄래|주실|주시겠|주겠)"),
        material: pattern(r"번역|교정|고쳐|다듬|요약|정렬|골라|답장|문장"),
        aside: pattern(
            r"[^,.]*는\s(함수|스크립트|코드|쿼리|방법|법|예제)|[^,.]*에\s[관대]한|고\s(싶|있)
            |[다라냐자]고\s|(읽|보)고\s[^나]|(짧|쉽|말|광|최|참|재|사|창|경|원)고\s",
        ),
        parallel: pattern(r"병렬로|병행|동시에|각각|각자|따로|는\s동안|면서\s"),
        coordination: pattern(
            r"(협업|협력|분담|조율|배정)[해하]|역할을|끼리|서로\s|다른\s한\s명|[두세네2-9]\s?명이",
        ),
        sequence: pattern(
            r"(먼저|우선).*고,?\s|그\s?(다음|후|뒤)|고\s나서|[한된은친든쓴본낸운]\s(다음|후|뒤)에?,?\s
            |(끝나|완료되|통과하|마치)면|둘째|2\s?단계|차례(대)?로",
        ),
        deliverables: pattern(&format!(
            r"{product}(,|와|과|\s및)\s[^.]*{product}[^.]*[을를]\s|[두세네2-9]\s?종류
            |(,[^,.]+){{2}}까지|\s및\s.*,"
        )),
        // A verb that hands on to the next clause, or one that closes an order.
        step: pattern(
            r"[가-힣](고|하여),?\s|(줘요?|주세요|[해하]라|해)(\.|\n|$)|[을를]\s[가-힣]+\.?$",
        ),
    }
});
