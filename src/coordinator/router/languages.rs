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
    /// Words that only look like work: the user's own story, what one product does or is about,
    /// the manner of doing it, and trivial steps. What the group `rest` matches is kept.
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
        let text = self.aside.replace_all(orders, "_$rest");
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
    let clause = r"(^|[,.;:?!&\n]|\band\b)\s?((please|also|and|so|next|(can|could|would)\syou)\s)*";
    let people = "(agent|analyst|reviewer|researcher|writer|editor|expert|engineer|worker|team
        |assistant|helper|people|person|specialist|critic|subagent)";
    let several = "(two|three|four|five|six|[2-9]|several|multiple|few|couple(\\sof)?)";
    let want = r"(write|create|draft|prepare|produce|make|build|need|want|'d\slike|give|deliver
        |put\stogether)";
    Language {
        talk: pattern(
            r"^(please\s)?(what|why|how|which|who|where|is|are|does|did|should|can|could|would
            |(do|when\s(do|does|did|is|was|will|should))\s(i|you|we)|explain|describe|define
            |(tell|remind|show)\sme)\b|^(do|when|will|was)\b.*\?$|\b(why|how|what|which)\b.*\?$
            |\bwhy$|^(any\s)?(tips|advice|(the\s)?differences?|pros\sand\scons)\b",
        ),
        request: pattern(&format!(
            r"^(can|could|would|will)\s(you|u)\s(please\s)?(first|mind|have|{verb}|[a-z]+\s(the|our|all)
            |[^:]*\band\s(then|after[a-z]*)\s[a-z]+\s(it|them|the|an?))\b|,\s(and\s)?then\s{verb}\s
            |^(can|could)\s[a-z]+\sof\syou\b"
        )),
        material: pattern(
            r"\b(translate|proofread|rewrite|rephrase|summari[sz]e|sort|pick|choose|reply|convert
            |correct|add|sum|rank|format)\b|\b(fix|check|review)\sthis\b",
        ),
        aside: pattern(&format!(
            r"\b(function|script|query|regex|command|program|class|snippet|one-liner|macro)
            \s(that|to|which|for)\b[^,.;]*|\b(about|on\show|how\sto|where|saying|explaining|asking
            |thanking|telling|reminding|inviting|for\s[a-z]+ing)\b[^,.;]*?
            (?<rest>\sand\s(then|after)|[,.;]|$)|\bwith\san?\s[a-z]+\sand\s|\blet\s.*\sknow\b
            |^(once\sagain|(when|once)\syou\s(can|(get|have)\s(time|a\s(chance|sec|m)))|if\b[^,.]*then)
            |\bmake\s(this|my)\s[a-z]+\s[^,.;]*|\b(i|we)\s(had|was|were|went|met|[a-z]+[^e\s]ed)\b[^.,]*(,\sthen)?
            |{clause}(i|we're|it|is|read|keep|use|make\sit|tell|in|on|for|with|to|of|at|as\san?|from|by
            |but|or|not|if|here's|just|only|like|using|including)\b"
        )),
        parallel: pattern(
            r"\b(in\sparallel|concurrently|simultaneously|at\sthe\ssame\stime|meanwhile|meantime
            |independently|all\sat\sonce|fan\s([a-z]+\s)?out|while\s(someone|another|you|one))\b",
        ),
        coordination: pattern(&format!(
            r"\b(coordinate|collaborate|delegate|(work|team|pair)\s(together|up)|hand\s(it\s)?off
            |each\sother|(split|divide|share)\s.*\s(among|amongst|{several}\sways)|divvy
            |between\s(you|(the\s)?([a-z]+\s)?{people}s)
            |divide\sand\sconquer|split\s(up|the\swork)|(one|each|all|{several})\sof\syou|yourselves
            |(have|let|get|assign|ask|put|spin\sup|spawn)\s([a-z0-9]+\s){{0,2}}{people}s?
            |(have|get|and|,)\s?some(one|body)|(another|second|separate)\s(agent|reviewer)
            |one\s{people}\s(per|on|to|for)|take\sturns)\b
            |\b(does|handles|takes)\s[^.]*(,|and)\s[a-z]+\s(does|handles|takes)\s"
        )),
        sequence: pattern(
            r"\w.*\b(then|afterwards?|after\s(that|which)|followed\sby|based\son\s(that|those))\b.*\w
            |\b(step|phase|stage)\s?(2|two)\s?[:,.)-]|\bstep\s?(1|one)\b.*\bstep\b
            |^(after|once|when)\b.*,|\b(first|start|begin)\b.*\b(second|next|finally|last|lastly|finish)\b
            |\b(before|after)\s[a-z]+ing\s(the|it|them)\b|\b(once|after|until)\s(you|that's|it's)\b
            |\b(once|when)\s([a-z']+\s){0,3}(done|finished|ready)\b|\bas\ssoon\sas\s(the|it|that)\b
            |\bin\s(this\s|that\s)?(order|sequence)\s?[:,]|\bone\safter\s(an|the\s)other\b",
        ),
        deliverables: pattern(&format!(
            r"{want}\s(me\s|both\s)?an?\s[^.]*(\sand|\splus|\sas\swell\sas|\salong\swith)\san?\s
            |\b{several}\s(separate|distinct)|\.\s(also|plus),?\san?\s|{want}\s.*\s\+\s.*\s\+\s
            |\b{several}\s(things|tasks|jobs|steps|deliverables|documents|docs)\b[^.]*:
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
        |下[载載]|抓取|安[装裝]|搭建|[创創]建|通知|[筛篩][选選]|做|[画畫]|爬|去重|[导導录][入]|入[库庫]|出[个個一]
        |上[线線]|升[级級]|重[启啟])";
    let product =
        "([报報]告|方案|文[档檔案]|[计計][划劃]|表|稿|[脚腳]本|清[单單]|大[纲綱]|手[册冊])";
    let several = "[两兩三四五几幾多2-9]";
    Language {
        talk: pattern(
            r"\?$|[吗嗎呢][.]?$|什[么麼]|怎[么麼样樣]|如何|[为為]何|哪|啥|咋|是否|多[少久]|[区區][别別]
            |要不要|是不是|^[^,]{0,4}(解[释釋]|介[绍紹]|[说說]明|[讲講])|求(支招|助|推[荐薦])
            |^[^,]*推[荐薦]\.?$",
        ),
        request: pattern(
            r"^(你?(能不能|能否|可以|能[帮幫])|[请請][^问問解介说]|麻[烦煩]|[帮幫]我|首?先.*,|安排|你[们們俩])
            |,(然[后後]|最[后後]|接[着著])[^?吗嗎呢办辦]*$",
        ),
        material: pattern(r"翻[译譯]|[润潤]色|校[对對]|改|回|[总總][结結]|排序|[选選挑]|句|段"),
        aside: pattern(
            r"([关關][于於]|一[个個])[^,.]*的(函[数數]|[脚腳]本|程序|例子|[诗詩]|口[号號])
            |[关關][于於][^,.]*的|[个個](函[数數]|[脚腳]本|正[则則])[^,.]*|[优優]先|先生|合[并併]
            |(感[谢謝]|鼓[励勵]|[强強][调調]|提醒)[^,.]*|[^,.]*的(名言|口[号號]|[标標][语語]|故事|句子|好[处處])
            |([邮郵]件|通知|消息|短信),([请請让讓问問]|告[诉訴]|[说說])[^,.]*|改[成为為][并並]行|[写寫做]得
            |(昨天|[刚剛]才?|已[经經]|最近)[^,.]*了[^,.]*|[^,.]*(不了[^,.]?|[挂掛坏壞]了|有[问問][题題]|[报報][错錯]了?),
            |先[谢謝]|合作[方协協伙夥商]|共同[点點]|[这這那][两兩三几幾]份",
        ),
        parallel: pattern(
            r"[并並]行|同[时時]|同步[进進推]|分[别別头頭]|各自|各[写寫出做查]|一[边邊].*一[边邊]|兵分",
        ),
        coordination: pattern(&format!(
            r"[协協][调調作同]|合作|分工|分[给給]|互相|共同|另一[个個位名组組]|[联聯]合|[轮輪]流
            |([让讓请請找派叫]|安排|[组組][织織]){several}[个個位名]|{several}[个個](agent|智能[体體]|助手)
            |你[们們]?([俩倆仨]|{several}[个個]|分)|每[个個]?人(各|[负負][责責]|一)|[找叫换換][个個]人
            |(一[个個]?人|一[组組]|[负負][责責]).+(一[个個]?人|一[组組]|[负負][责責])"
        )),
        sequence: pattern(&format!(
            r"先.+(再|然[后後]|接[着著]|最[后後])|.(然[后後]|接[着著]|其次|[随隨][后後]|之[后後])
            |第[二2](步|[阶階]段)|依次|按[顺順]序[^排]|(完|完成|通[过過]|[结結]束|好|到[^,.]*)以?[后後]
            |[后後],?再?{verb}|,(另外)?再|完[^,.成整美善]*[就再]|,([顺順]便|[没沒][问問][题題]|根据[结結]果)"
        )),
        deliverables: pattern(&format!(
            r"{product}(,|和|以?及|[与與])[^,.]*{product}|[两兩三四五2-9][份套]|既要.*[也又还還]要
            |一[份套篇].*(,|和|及|加)一[份套篇个個封张張]|(,[^,.]+){{2}}(都|全部|做完|搞定)|外加
            |{several}(件事|[样樣项項]|[个個]任[务務])[^,.]*:"
        )),
        step: pattern(&format!(r"{verb}[^,.;\n并並]+")),
    }
});

static JAPANESE: LazyLock<Language> = LazyLock::new(|| {
    let product = "(書|案|表|資料|レポート|リスト|台本|記事|スライド|計画|分析)";
    let several = "[2-9二三四五]";
    Language {
        talk: pattern(
            r"(\?|(す|の|だろう|でしょう)か|教えて|[説解][明説]して|知りたい|とは|っけ|なぜ|理由|コツ|違い
            |おすすめ|どうしよう)(ください)?\.?$",
        ),
        request: pattern(r"(もらえ|くれ|いただけ|頂け|お願いでき)[^,]*$|てから,[^,]*を教えて"),
        material: pattern(r"訳|校正|添削|直して|要約|並べ|選んで|返信|文を"),
        aside: pattern(
            r"[^,.]*(する|[うくすむる])(関数|スクリプト|コード|クエリ|方法|例)|[^,.]*(について|に関する)の?
            |[^.]*(ので|んだけど|のですが|んですが|[ただ]から|(ない|(てい|[あお]り)ます|ません|[っし]た)(\.|$))
            |[^,.]*([ただ](とき|時|話|お礼|こと)|(でき|[べめけせれえ])る[一-鿿ァ-ー])|[^.]*(痛い|つらい|困って)
            |[にと](対|関)?して[のは]|[はで]として|として|[てで](い[るなたま]|お[いくり]|み[てる]|ある|る|き[たて])
            |読んで|使って|見て|初めて|全て|すべて|急いで|込めて|[にへ](向け|合わせ|沿っ|基づい|応じ|絞っ)て
            |くて|(書き|形式)にして\B|並[列行](に|化)し",
        ),
        parallel: pattern(
            r"並[列行](で|して|に)|同時[に進並]|それぞれ|別々に|各自|つつ|ながら|その間|ている間に",
        ),
        coordination: pattern(&format!(
            r"(連携|協力|分担|手分け|協調)(し|させ|で)|共同で|互いに|同士で|担当[にで]|{several}人[でに]
            |(別の|他の|複数の)(人|担当|エージェント)|エージェントを?{several}|もう([一1]人|片方)|誰かに.*(させ|頼|もら)
            |[一1]人.*ずつ|に分かれ|みんなで分け|役割を|役[がにと].*役[がにを]"
        )),
        sequence: pattern(
            r"(まず|最初に|先に).*[てでし,].*(次に|最後に)|それから|その(後|あと)|[てで]から|の順で
            |[ただ](後|あと|上で|うえで)|(終わ|通|済|でき|完了し|揃|集ま|決ま)[っん]?[ただ]ら|順番?に[実進や]
            |(ステップ|手順|フェーズ)2|第[2二]段階|順番に|[りきい了]次第|(それ|結果)を(もと|元|基|踏まえ)
            |(作成|完了|確認|実行|終了)後",
        ),
        deliverables: pattern(&format!(
            r"{product}(と|,|および|及び)[^.]*{product}[^.]*を|{several}種類の|(,[^,.]+){{2}}まで
            |,[^,.]+,[^,.]+を(作成|用意|準備)|あわせて|併せて|ついでに|と.*両方|\.\s?(あと|それと).*も|{several}(つ|点|件)[^,.]*:
            |[と,].*の{several}(点|つ)を(用意|作|お願)|([一-鿿ァ-ー]と[一-鿿ァ-ー].*){{2}}(よろしく|お願い|作|用意)"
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
    let several = r"([두세네2-9]|다섯|여러)\s?";
    let work = "(조사|분석|정리|수집|작성|검토|집계|수정|완료|백업|테스트|번역)";
    Language {
        talk: pattern(
            r"(\?|뭐야|나요|까요?|궁금(해요?|합니다)|(알려|설명해)\s?(줘|주세요|봐)|이유|차이|팁|추천
            |어떡하지)[.ㅠㅜ]*$",
        ),
        request: pattern(&format!(
            r"줄\s?수|줄래|주실|주시겠|주겠|{work}(한\s(다음|뒤|후)|하고).*알려"
        )),
        material: pattern(r"번역|교정|고쳐|다듬|요약|정렬|골라|답장|문장"),
        aside: pattern(
            r"[^,.]*는\s(함수|스크립트|코드|쿼리|방법|법|예제|내용)|[^,.]*에\s[관대]한|고\s(싶|있)
            |[^.]*([는은인한]데|[았었했]어요?|안\s?돼요?|[았었했]습니다|(피곤|심심|우울|답답)해요?)\b
            |\S+\s(준|주신|[할쓸갈볼])\s[^수일것]|면서\s\S+\s수\s있는|안녕하|병렬로\s바|[다라냐자]고\s|(읽|보)고\s[^나]
            |(짧|쉽|말|광|최|참|재|사|창|경|원|중|빼|싸|않|작|좋|예쁘|빠르|가볍)고\s|\S+고\s\S+[게운]\s
            |(친구|가족|엄마|아빠|아이|동료)(하고|랑)",
        ),
        parallel: pattern(
            r"병렬로|병행|동시에|동시\s진행|각각|각자|따로|는\s동안|면서\s|그\s?사이에",
        ),
        coordination: pattern(&format!(
            r"(협업|협력|분담|조율|배정)[해하]|역할(을|\s[정나])|끼리|서로\s|{several}(명이|팀으로|조로)
            |(다른|나머지)\s(한\s명|하나는|사람(한테|에게|이)|에이전트)|에이전트\s{several}|[둘셋넷]이서?\s
            |(사람|명|인)당\s.*씩|(맡|담당|한\s명은).+(맡|담당|한\s명은)"
        )),
        sequence: pattern(&format!(
            r"(먼저|우선|일단).*고,?\s|그\s?(다음|후|뒤)|고\s나서|[한된은친든쓴본낸운]\s(다음|후|뒤)에?,?\s
            |(끝나|완료되|통과하|마치|모이|나오|정해지|다\s?되)(면|는\s대로)|둘째|2\s?단계|차례(대)?로
            |(순서|순으)로\s(해|진행)|{work}\s(후|뒤)|(그걸|이를|결과를)\s(바탕|토대)"
        )),
        deliverables: pattern(&format!(
            r"{product}(,|와|과|\s및)\s[^.]*{product}[^.]*[을를]\s|{several}종류|(,[^,.]+){{2}}까지
            |\s및\s.*,|는\s김에|[둘셋]\s다\s|{several}(가지|개)[^,.]*:|,.*\s{several}(가지|개)\S*\s(만들|준비|작성)
            |(랑\s.*){{2}}(부탁|만들|준비|작성|써)"
        )),
        // A verb that hands on to the next clause, or one that closes an order.
        step: pattern(&format!(
            r"[가-힣](고|하여),?\s|({work}해|모아)서\s\S+(해서|하고)|[을를]\s[가-힣]+\.?$
            |(줘요?|주세요|[해하]라|해|봐|줄래요?|주실\s.*|하세요|하십시오|바랍니다)([.?!\n]|$)"
        )),
    }
});
